"""Megatron-Core: its optimizers, its schedules and its parallel layers."""

from __future__ import annotations

import inspect
import weakref
from collections.abc import Sequence
from types import ModuleType
from typing import Any

import torch

from fp8check.adapters.megatron import cpu, data_helpers, exact, features
from fp8check.adapters.megatron.layout import ChunkLayout, read_layout, unwrap
from fp8check.adapters.megatron.loop import MegatronLoop
from fp8check.adapters.megatron.source import FsdpSource, MegatronSource
from fp8check.patching import (
    Arguments,
    Function,
    defines,
    observe,
    when_imported,
    wrap,
    wrap_when_imported,
)
from fp8check.probe.adapter import Adapter, library_class
from fp8check.probe.layout import LayoutRule
from fp8check.probe.session import Probe

_FSDP = "megatron.core.distributed.fsdp.src.megatron_fsdp.megatron_fsdp"


class Megatron(Adapter):
    def __init__(self, probe: Probe) -> None:
        super().__init__(probe)
        self._loop = MegatronLoop(probe)
        self._optimizer: object = None
        self._is_making_optimizer = False
        self._sharded: weakref.WeakKeyDictionary[torch.nn.Module, tuple[ChunkLayout, Any]] = (
            weakref.WeakKeyDictionary()
        )

    def prepare(self) -> None:
        data_helpers.install()
        if self.settings.cpu_for_cuda:
            cpu.install()

    def widen(self) -> None:
        exact.install()

    def install(self) -> None:
        self._loop.install()
        features.install(self.probe)
        wrap_when_imported(
            "megatron.core.transformer.cuda_graphs", "create_cudagraphs", self.probe.graphs.rehearse
        )
        when_imported(
            _FSDP, lambda module: observe(module, "MegatronFSDP.__init__", self._sharding)
        )
        if self.probe.is_searching:
            wrap_when_imported("megatron.core.optimizer", "get_megatron_optimizer", self._making)
            when_imported("megatron.core.optimizer.muon", self._patch_muon)

    def attach(
        self, models: Sequence[Any], optimizers: Sequence[Any], rule: LayoutRule | None
    ) -> bool:
        optimizer = optimizers[0]
        if not hasattr(optimizer, "prepare_grads") or not library_class(optimizer, "megatron"):
            return False
        for other in optimizers[1:]:
            other.step = self._refuse_second_optimizer
        if self._optimizer is None:
            self._optimizer = optimizer
            self._follow([unwrap(chunk) for chunk in models], optimizer)
        elif optimizer is not self._optimizer:
            optimizer.step = self._refuse_second_optimizer
        return True

    def _follow(self, models: Sequence[Any], optimizer: Any) -> None:
        if models[0] in self._sharded:
            layouts = {model: self._sharded[model][0] for model in models}
            buffers = [self._sharded[model][1].param_and_grad_buffer for model in models]
            source = FsdpSource(self.probe.adapters, layouts, optimizer, buffers)
            self.probe.follow(source)
            source.quantize_masters()
        else:
            layouts = {model: read_layout(model) for model in models}
            self.probe.follow(MegatronSource(self.probe.adapters, layouts, optimizer))
        self._loop.follow(optimizer)

    def _sharding(self, call: Arguments) -> None:
        """Megatron-FSDP is about to free the parameters, and with them their layout."""
        model = unwrap(call["module"])
        if hasattr(model, "sharded_state_dict"):
            self._sharded[model] = (read_layout(model), call["self"])

    def _making(self, original: Function, /, *args: Any, **kwargs: Any) -> Any:
        """Muon's factory calls the plain one for some of the weights."""
        self.probe.is_searching = False  # the inner optimizers hold fragments, not parameters
        is_part, self._is_making_optimizer = self._is_making_optimizer, True
        try:
            optimizer = original(*args, **kwargs)
        finally:
            self._is_making_optimizer = is_part
        if not is_part:
            chunks = inspect.signature(original).bind(*args, **kwargs).arguments["model_chunks"]
            self.attach(chunks, [optimizer], None)
        return optimizer

    def _patch_muon(self, module: ModuleType) -> None:
        if defines(module, "get_megatron_muon_optimizer"):
            wrap(module, "get_megatron_muon_optimizer", self._making)

    def _refuse_second_optimizer(self, *_: object, **__: object) -> None:
        self.probe.refuse(
            "a second Megatron optimizer takes steps, and the probe follows only one: "
            "chain them with ChainedOptimizer and pass that to fp8check.attach"
        )
