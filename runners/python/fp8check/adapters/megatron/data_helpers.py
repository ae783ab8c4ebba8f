"""Builds Megatron's data helpers for the Python that trains, which need not be first on PATH."""

from __future__ import annotations

import fcntl
import shlex
import subprocess
import sys
import sysconfig
from pathlib import Path

from fp8check.patching import Function, wrap_when_imported

_UTILITIES = "megatron.core.datasets.utils"


def install() -> None:
    wrap_when_imported(_UTILITIES, "compile_helpers", _compile)


def _compile(_: Function) -> None:
    makefile = Path(str(sys.modules[_UTILITIES].__file__)).with_name("Makefile")
    if not makefile.exists():  # a wheel has them compiled
        return
    settings = (
        f"LIBEXT={sysconfig.get_config_var('EXT_SUFFIX')}",
        f"CPPFLAGS=$(shell {shlex.quote(sys.executable)} -m pybind11 --includes)",
    )
    with makefile.open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # runs that start together share the checkout
        subprocess.run(["make", "-C", str(makefile.parent), *settings], check=True)
