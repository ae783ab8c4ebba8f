"""What runs before the trainer's first line. It waits for the trainer to import torch."""

from __future__ import annotations

import os
import sys
from types import ModuleType

from fp8check.patching import when_imported
from fp8check.probe.settings import read_settings


def arm() -> None:
    settings = read_settings(os.environ) if "FP8CHECK_PROBE" in os.environ else None
    if settings is not None:
        sys.modules.update(dict.fromkeys(settings.hide))  # type: ignore[arg-type]  # import fails
        when_imported("torch", _start)


def _start(_torch: ModuleType) -> None:
    from fp8check.probe import setup

    setup.process_attacher()
