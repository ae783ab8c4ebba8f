"""The speed table of docs/speed.md. `ci/benchmark` builds the programs and runs this package."""
