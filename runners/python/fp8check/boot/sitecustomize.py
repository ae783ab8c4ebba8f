"""Starts the probe in a trainer that knows nothing of it.

The harness puts this folder first on PYTHONPATH, so Python runs this file before the trainer.
Python would print an error raised here and carry on without the probe, so errors end the process.
"""

from __future__ import annotations

import importlib.machinery
import importlib.util
import os
import sys
import traceback
from pathlib import Path

_FOLDER = Path(__file__).resolve().parent


def _execute(spec: importlib.machinery.ModuleSpec | None) -> None:
    if spec is not None and spec.loader is not None:
        module = importlib.util.module_from_spec(spec)
        sys.modules[spec.name] = module
        spec.loader.exec_module(module)


def _run_hidden_sitecustomize() -> None:
    """Runs the environment's own sitecustomize, with Python's usual leniency towards it."""
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != _FOLDER]
    try:
        _execute(importlib.machinery.PathFinder.find_spec("sitecustomize"))
    except Exception:
        traceback.print_exc()


def _start_probe() -> None:
    # Loaded by path: the package's parent may be the site-packages of another environment.
    if "fp8check" not in sys.modules:
        _execute(importlib.util.spec_from_file_location("fp8check", _FOLDER.parent / "__init__.py"))
    from fp8check.probe import boot

    boot.arm()


_run_hidden_sitecustomize()
try:
    _start_probe()
except BaseException:
    traceback.print_exc()
    print("fp8check: the probe could not start, so the trainer was not run", file=sys.stderr)
    sys.stderr.flush()
    os._exit(1)
