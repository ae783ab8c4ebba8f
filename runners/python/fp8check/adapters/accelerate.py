"""Hugging Face's Accelerate, which shards and converts a model under its optimizer."""

from __future__ import annotations

import functools
from types import ModuleType
from typing import Any

import torch

from fp8check.adapters.pytorch.rearranging import rearranging
from fp8check.patching import Function, when_imported, wrap
from fp8check.probe.adapter import Adapter
from fp8check.probe.features import Site, always, count_at

_ACCELERATOR = "accelerate.accelerator"

_SITES = (
    Site(
        _ACCELERATOR,
        "Accelerator.backward",
        lambda call: {"accumulation": not call["self"].sync_gradients},
    ),
    Site(_ACCELERATOR, "Accelerator.load_state", always("checkpoint.load")),
)


class Accelerate(Adapter):
    def install(self) -> None:
        def patch(module: ModuleType) -> None:
            wrap(module, "Accelerator.prepare", self._preparing)

        when_imported(_ACCELERATOR, patch)
        count_at(self.probe, _SITES)

    def _preparing(self, original: Function, /, *args: Any, **kwargs: Any) -> Any:
        if any(isinstance(each, torch.nn.Module) for each in args):
            original = functools.partial(rearranging, self.probe, original)
        return original(*args, **kwargs)
