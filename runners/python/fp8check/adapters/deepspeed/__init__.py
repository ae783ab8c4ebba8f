"""DeepSpeed's engine, with ZeRO 0 to 3."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from types import ModuleType
from typing import Any

import torch

from fp8check.adapters.deepspeed import exact
from fp8check.adapters.deepspeed.features import SITES
from fp8check.adapters.deepspeed.loop import ENGINE, DeepSpeedLoop
from fp8check.adapters.deepspeed.source import DeepSpeedSource, has_optimizer
from fp8check.patching import Function, when_imported, wrap, wrap_when_imported
from fp8check.probe.adapter import Adapter, OptimizerState, library_class
from fp8check.probe.features import count_at
from fp8check.probe.layout import LayoutRule
from fp8check.probe.session import Probe


class DeepSpeed(Adapter):
    """Takes the model over when the engine is made, since the engine moves it to flat buffers."""

    def __init__(self, probe: Probe) -> None:
        super().__init__(probe)
        self._loop = DeepSpeedLoop(probe)

    def prepare(self) -> None:
        if self.settings.cpu_for_cuda:
            os.environ.setdefault("DS_ACCELERATOR", "cpu")
            wrap_when_imported(  # its arguments may name a GPU
                ENGINE, "DeepSpeedEngine._set_distributed_vars", lambda run, own, _: run(own, None)
            )
        # On the CPU it would compile an all-reduce that only inference uses, in every rank.
        wrap_when_imported("deepspeed.comm.torch", "build_shm_op", lambda *_: None)

    def widen(self) -> None:
        exact.install(self.probe)

    def install(self) -> None:
        def patch(engine: ModuleType) -> None:
            wrap(engine, "DeepSpeedEngine.__init__", self._making_engine)

        when_imported(ENGINE, patch)
        self._loop.install()
        count_at(self.probe, SITES)

    def attach(
        self, models: Sequence[Any], optimizers: Sequence[Any], rule: LayoutRule | None
    ) -> bool:
        engines = [model for model in models if hasattr(model, "zero_optimization_stage")]
        if engines:
            self._follow(engines[0], rule)
        return bool(engines)

    def read_optimizer(
        self, optimizer: torch.optim.Optimizer, group: Mapping[str, Any], tensor: torch.Tensor
    ) -> OptimizerState | None:
        kind = library_class(optimizer, "deepspeed")
        if kind is None or kind.__name__ not in ("FusedAdam", "DeepSpeedCPUAdam"):
            return None
        if not group["bias_correction"]:
            return OptimizerState({"algorithm": f"{kind.__name__} without bias correction"})
        state, (beta1, beta2) = optimizer.state.get(tensor, {}), group["betas"]
        settings = {name: float(group[name]) for name in ("lr", "weight_decay", "eps")}
        algorithm = "adamw" if vars(optimizer)["adam_w_mode"] else "adam"
        return OptimizerState(
            {"algorithm": algorithm, "beta1": beta1, "beta2": beta2, **settings}
            | {"count": int(state.get("step", 0))},
            {"adam_m": state.get("exp_avg"), "adam_v": state.get("exp_avg_sq")},
        )

    def _making_engine(self, original: Function, engine: Any, /, *args: Any, **kwargs: Any) -> None:
        probe, source = self.probe, self.probe.source
        if source is None and self.settings.attach != "auto":
            original(engine, *args, **kwargs)
            return
        with probe.rearranging():
            original(engine, *args, **kwargs)
        if not has_optimizer(engine):  # such as a reference model's
            if source is not None:
                probe.follow(source)
        elif isinstance(source, DeepSpeedSource):
            probe.refuse("the probe follows one DeepSpeed engine that trains, and here are two")
        else:
            self._follow(engine, getattr(source, "rule", None))

    def _follow(self, engine: Any, rule: LayoutRule | None) -> None:
        probe = self.probe
        probe.is_searching = False
        if isinstance(probe.source, DeepSpeedSource) and probe.source.engine is engine:
            return
        with probe.working():
            source = DeepSpeedSource(probe.adapters, engine, rule)
            if self.settings.exact:
                exact.require_plain_optimizer(source)
            probe.follow(source)
        self._loop.follow(source)
