"""PyTorch itself: torch.optim, DDP, FSDP2, DTensor and pipelining."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from fp8check.adapters.pytorch import cpu, exact, fsdp1
from fp8check.adapters.pytorch.checkpoints import Checkpoints
from fp8check.adapters.pytorch.dropout import Dropout
from fp8check.adapters.pytorch.features import SITES
from fp8check.adapters.pytorch.generators import Generators
from fp8check.adapters.pytorch.loop import PyTorchLoop
from fp8check.adapters.pytorch.optimizers import read_optimizer
from fp8check.adapters.pytorch.samplers import Samplers
from fp8check.adapters.pytorch.source import PyTorchSource, find_models, optimized_parameters
from fp8check.patching import Function, wrap
from fp8check.probe.adapter import Adapter, OptimizerState
from fp8check.probe.features import count_at
from fp8check.probe.layout import LayoutRule
from fp8check.probe.session import Probe
from fp8check.probe.source import Source


class PyTorch(Adapter):
    """Finds the model when its optimizer is made, since it is sharded by then."""

    def __init__(self, probe: Probe) -> None:
        super().__init__(probe)
        self._loop = PyTorchLoop(probe)
        self._checkpoints = Checkpoints(probe)
        self._generators = Generators()
        self._dropout = Dropout(probe, self._generators)
        self._samplers = Samplers(probe, self._generators)

    def prepare(self) -> None:
        cpu.install()

    def widen(self) -> None:
        exact.install()
        fsdp1.widen()

    def install(self) -> None:
        self._loop.install()
        self._checkpoints.install()
        self._generators.install()
        if self.settings.dropout == "seeded":
            self._dropout.install()
        if self.settings.data == "seeded":
            self._samplers.install()
        fsdp1.install(self.probe)
        count_at(self.probe, SITES)
        optimizers = sys.modules["torch.optim.optimizer"]
        wrap(optimizers, "Optimizer.__init__", self._making_optimizer)
        wrap(optimizers, "Optimizer.add_param_group", self._adding_parameters)

    def attach(
        self, models: Sequence[Any], optimizers: Sequence[Any], rule: LayoutRule | None
    ) -> bool:
        if not all(isinstance(optimizer, torch.optim.Optimizer) for optimizer in optimizers):
            return False
        adapters = self.probe.adapters
        kind = fsdp1.FlatSource if fsdp1.handles_of(models) else PyTorchSource
        with self.probe.working():
            self.probe.follow(kind(adapters, models, optimizers, rule, self._counts_steps))
        return True

    def adopt(self, source: Source) -> None:
        self._dropout.adopt(source)

    def read_optimizer(
        self, optimizer: torch.optim.Optimizer, group: Mapping[str, Any], tensor: torch.Tensor
    ) -> OptimizerState | None:
        return read_optimizer(optimizer, group, tensor)

    def end_step(self) -> None:
        self._dropout.end_step()
        self._samplers.end_step()
        if self.probe.source is not None and not self.probe.has_stepped:
            self._checkpoints.require_something_loaded(self.probe.source.modules)

    def _counts_steps(self) -> bool:
        """An optimizer does not count the steps that GradScaler skips, but the harness does."""
        return not (self._loop.has_scaler and self.settings.phase_start > 1)

    def _making_optimizer(
        self, original: Function, optimizer: torch.optim.Optimizer, /, *args: Any, **kwargs: Any
    ) -> None:
        original(optimizer, *args, **kwargs)
        if self.probe.is_searching:
            self._search([*self._followed_optimizers(), optimizer])

    def _adding_parameters(
        self, original: Function, optimizer: torch.optim.Optimizer, /, *args: Any, **kwargs: Any
    ) -> None:
        original(optimizer, *args, **kwargs)
        if self.probe.is_searching and optimizer in self._followed_optimizers():
            self._search(self._followed_optimizers())

    def _followed_optimizers(self) -> list[torch.optim.Optimizer]:
        return self.probe.source.optimizers if self.probe.source else []

    def _search(self, optimizers: list[torch.optim.Optimizer]) -> None:
        self.attach(find_models(optimized_parameters(optimizers)), optimizers, None)
