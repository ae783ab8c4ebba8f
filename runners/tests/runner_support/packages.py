"""Releases that must not be in the tests' own environment."""

import fcntl
import os
import subprocess
import sys
from pathlib import Path


def package_folder(pin, *flags):
    """A folder for PYTHONPATH with NAME==VERSION alone, installed once for each build.

    TransformerEngine's wheel cannot be imported without its compiled module or our emulation, so
    beside it megatron-core could not be imported either.
    """
    packages = Path(os.environ["FP8CHECK_BUILD_DIR"]).resolve() / "test-packages"
    packages.mkdir(exist_ok=True)
    folder = packages / pin.replace("==", "-")
    with (packages / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--upgrade"]
            subprocess.run([*pip, *flags, "--target", packages / "partial", pin], check=True)
            (packages / "partial").rename(folder)
    return folder
