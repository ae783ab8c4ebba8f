"""A package's `__main__` is not imported again by the process that Megatron spawns to save."""

from fp8check.trainers.megatron_gpt import main

main()
