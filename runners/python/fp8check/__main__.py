"""`python -m fp8check` is the `fp8check` command."""

from fp8check.command import main

if __name__ == "__main__":
    main()
