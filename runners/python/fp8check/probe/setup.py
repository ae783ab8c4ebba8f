"""Installs the probe's hooks in this process, and attaches it to a model."""

from __future__ import annotations

import atexit
import functools
import inspect
import multiprocessing
import os
import sys
import weakref
from collections.abc import Sequence
from types import ModuleType
from typing import Any

import torch

from fp8check import exact
from fp8check.errors import ProbeError
from fp8check.exact.extensions import refuse_extensions
from fp8check.patching import Function, observe, when_imported, wrap
from fp8check.probe import cpu_for_cuda, features, megatron_loop
from fp8check.probe.layout import LayoutRule
from fp8check.probe.megatron_source import MegatronSource, is_megatron_optimizer
from fp8check.probe.pytorch_loop import PyTorchLoop
from fp8check.probe.pytorch_source import PyTorchSource, find_models, optimized_parameters
from fp8check.probe.session import Probe, Source
from fp8check.probe.settings import Settings, read_settings
from fp8check.probe.torchao_fp8 import TorchaoCapture
from fp8check.probe.transformer_engine_fp8 import TransformerEngineCapture


class Attacher:
    """Finds the model when its optimizer is made: it is sharded by then, and not yet loaded."""

    def __init__(self, settings: Settings) -> None:
        self.probe = Probe(settings)
        self._settings = settings
        self._torchao = TorchaoCapture(self.probe)
        self._initialized: set[torch.Tensor] = set()
        self._loaded: weakref.WeakSet[torch.nn.Module] = weakref.WeakSet()
        self._megatron_optimizer: object = None
        self._is_searching = settings.attach == "auto"

    def install(self) -> None:
        sys.excepthook = functools.partial(self._reporting, sys.excepthook)
        if self._settings.cpu_for_cuda:
            cpu_for_cuda.install()
        if self._settings.exact:
            exact.widen()
        PyTorchLoop(self.probe).install()
        megatron_loop.install(self.probe)
        features.install(self.probe)
        self._torchao.install()
        TransformerEngineCapture(self.probe).install()
        observe(torch.nn, "Module.load_state_dict", lambda call: self._loaded.add(call["self"]))
        if self._is_searching:
            optimizers = sys.modules["torch.optim.optimizer"]
            wrap(optimizers, "Optimizer.__init__", self._making_optimizer)
            wrap(optimizers, "Optimizer.add_param_group", self._adding_parameters)
            when_imported("megatron.core.optimizer", self._patch_megatron)
            atexit.register(self._explain_empty_record)

    def attach(self, models: list[Any], optimizers: list[Any], rule: LayoutRule | None) -> None:
        self._is_searching = False
        if is_megatron_optimizer(optimizers[0]):
            self._attach_megatron(models, optimizers[0])
        else:
            self._attach_pytorch(PyTorchSource(models, optimizers, rule), rule is not None)

    def _attach_pytorch(self, source: PyTorchSource, was_placed_anew: bool = False) -> None:
        self._adopt(source)
        again = was_placed_anew and self._settings.weights == "seeded"
        fresh = [key for key in source.layout if again or key not in self._initialized]
        self.probe.initialize(source.pieces_of(fresh))
        self._initialized.update(fresh)
        parts = (part for model in source.modules for part in model.modules())
        if fresh and self._settings.weights == "seeded" and any(p in self._loaded for p in parts):
            self.probe.note(
                "seeded weights replaced those that were loaded before the optimizer was made: "
                "to train from the loaded ones, set `probe: {weights: keep}`"
            )

    def _attach_megatron(self, chunks: Sequence[torch.nn.Module], optimizer: Any) -> None:
        if self._megatron_optimizer is not None:
            if optimizer is not self._megatron_optimizer:
                self.probe.note("only the model of the first Megatron optimizer was recorded")
            return
        self._megatron_optimizer = optimizer
        source = MegatronSource(chunks, optimizer)
        self._adopt(source)
        self.probe.initialize(source.initial_pieces())
        megatron_loop.follow(self.probe, optimizer)

    def _adopt(self, source: Source) -> None:
        if self._settings.exact:
            refuse_extensions(source.modules, source.optimizers)
        self._torchao.adopt(source)
        self.probe.follow(source)

    def _making_optimizer(
        self, original: Function, optimizer: torch.optim.Optimizer, /, *args: Any, **kwargs: Any
    ) -> None:
        original(optimizer, *args, **kwargs)
        if self._is_searching:
            self._search([*self._followed_optimizers(), optimizer])

    def _adding_parameters(
        self, original: Function, optimizer: torch.optim.Optimizer, /, *args: Any, **kwargs: Any
    ) -> None:
        original(optimizer, *args, **kwargs)
        if self._is_searching and optimizer in self._followed_optimizers():
            self._search(self._followed_optimizers())

    def _followed_optimizers(self) -> list[torch.optim.Optimizer]:
        return self.probe.source.optimizers if self.probe.source else []

    def _search(self, optimizers: list[torch.optim.Optimizer]) -> None:
        models = find_models(optimized_parameters(optimizers))
        self._attach_pytorch(PyTorchSource(models, optimizers))

    def _patch_megatron(self, module: ModuleType) -> None:
        def get_optimizer(original: Function, /, *args: Any, **kwargs: Any) -> Any:
            self._is_searching = False  # its inner optimizers hold fragments, not parameters
            optimizer = original(*args, **kwargs)
            chunks = inspect.signature(original).bind(*args, **kwargs).arguments["model_chunks"]
            self._attach_megatron(chunks, optimizer)
            return optimizer

        wrap(module, "get_megatron_optimizer", get_optimizer)

    def _reporting(self, original: Function, kind: type, error: object, trace: object) -> None:
        if isinstance(error, ProbeError):
            self.probe.report(error)
        original(kind, error, trace)

    def _explain_empty_record(self) -> None:
        is_rank = "RANK" in os.environ and multiprocessing.parent_process() is None
        if (
            is_rank
            and not hasattr(sys, "last_value")
            and not any(self._settings.out.glob("rank-*"))
        ):
            print(
                "fp8check: the probe recorded nothing, since no torch.optim or Megatron optimizer "
                "took a step in this process",
                file=sys.stderr,
            )


@functools.cache
def process_attacher() -> Attacher | None:
    """Hooks belong to the process, so there is one. None outside an fp8check run."""
    settings = read_settings(os.environ)
    if settings is None:
        return None
    attacher = Attacher(settings)
    attacher.install()
    return attacher


def attach(model: object, optimizer: object, rule: LayoutRule | None) -> Probe:
    attacher = process_attacher()
    if attacher is None:
        return Probe(None)
    models, optimizers = _as_list(model), _as_list(optimizer)
    if not models or not optimizers:
        raise ProbeError("fp8check.attach needs at least one model and one optimizer")
    attacher.attach(models, optimizers, rule)
    return attacher.probe


def _as_list(value: object) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]
