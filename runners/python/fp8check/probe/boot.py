"""What runs before the trainer's first line. It waits for the trainer to import torch."""

from __future__ import annotations

import importlib.util
import os
import sys
from collections.abc import Iterable
from types import ModuleType

from fp8check.adapters import LIBRARIES
from fp8check.errors import ProbeError
from fp8check.patching import before_import, when_imported
from fp8check.probe.settings import read_settings

_NEEDED = ("numpy", "safetensors")  # a checkout installs nothing in the trainer's Python


def arm() -> None:
    settings = read_settings(os.environ) if "FP8CHECK_PROBE" in os.environ else None
    if settings is not None:
        hide(settings.hide)
        when_imported("torch", _start)
        # An adapter comes before its library, even one that the trainer imports ahead of torch.
        others = {library.package.partition(".")[0] for library in LIBRARIES} - {"torch"}
        before_import(others, lambda: importlib.import_module("torch"))


def hide(packages: Iterable[str]) -> None:
    """Makes their import fail, as if they were not installed."""
    for name in packages:
        if sys.modules.setdefault(name, None) is not None:  # type: ignore[arg-type]
            raise ProbeError(f"{name} is already imported: give the worker `--hide {name}` too")


def _start(_torch: ModuleType) -> None:
    if missing := [name for name in _NEEDED if importlib.util.find_spec(name) is None]:
        raise ProbeError(
            f"the probe needs {' and '.join(missing)}: "
            f"run `{sys.executable} -m pip install {' '.join(missing)}`"
        )
    from fp8check.probe import setup

    setup.process_probe()
