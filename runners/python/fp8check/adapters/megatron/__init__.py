"""Megatron-Core: its optimizers, its schedules and its parallel layers."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from types import ModuleType
from typing import Any

from fp8check.adapters.megatron import exact, loop
from fp8check.adapters.megatron.features import SITES
from fp8check.adapters.megatron.source import MegatronSource, is_megatron_optimizer
from fp8check.patching import Function, when_imported, wrap
from fp8check.probe.adapter import Adapter
from fp8check.probe.features import count_at
from fp8check.probe.layout import LayoutRule


class Megatron(Adapter):
    _optimizer: object = None

    def widen(self) -> None:
        exact.install()

    def install(self) -> None:
        loop.install(self.probe)
        count_at(self.probe, SITES)
        if self.probe.is_searching:
            when_imported("megatron.core.optimizer", self._patch_optimizers)

    def attach(
        self, models: Sequence[Any], optimizers: Sequence[Any], rule: LayoutRule | None
    ) -> bool:
        optimizer = optimizers[0]
        if not is_megatron_optimizer(optimizer):
            return False
        if self._optimizer is None:
            self._optimizer = optimizer
            self.probe.follow(MegatronSource(self.probe.adapters, models, optimizer))
            loop.follow(self.probe, optimizer)
        elif optimizer is not self._optimizer:
            self.probe.note("only the model of the first Megatron optimizer was recorded")
        return True

    def _patch_optimizers(self, module: ModuleType) -> None:
        def get_optimizer(original: Function, /, *args: Any, **kwargs: Any) -> Any:
            self.probe.is_searching = False  # its inner optimizers hold fragments, not parameters
            optimizer = original(*args, **kwargs)
            chunks = inspect.signature(original).bind(*args, **kwargs).arguments["model_chunks"]
            self.attach(chunks, [optimizer], None)
            return optimizer

        wrap(module, "get_megatron_optimizer", get_optimizer)
