"""The Python side of fp8check."""
