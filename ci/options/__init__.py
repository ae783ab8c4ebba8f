"""Generates the C++, the manifest, the schema and the docs of the reference trainer's options."""
