"""What runs before the trainer's first line. It waits for the trainer to import torch."""

from __future__ import annotations

import os
from types import ModuleType

from fp8check.patching import when_imported
from fp8check.probe.settings import read_settings


def arm() -> None:
    if "FP8CHECK_PROBE" in os.environ and read_settings(os.environ) is not None:
        when_imported("torch", _start)


def _start(_torch: ModuleType) -> None:
    from fp8check.probe import setup

    setup.process_attacher()
