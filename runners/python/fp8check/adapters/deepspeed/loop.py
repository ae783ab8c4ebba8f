"""Follows the engine's step. Under ZeRO it clips and updates one flat master after another."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any

import torch

from fp8check.adapters.deepspeed.source import DeepSpeedSource
from fp8check.adapters.pytorch.source import optimized_parameters
from fp8check.patching import Arguments, Function, observe, when_imported, wrap
from fp8check.probe.session import Probe

ENGINE = "deepspeed.runtime.engine"

# By module: the function that unscales and clips.
_CLIPPING = {
    "zero.stage_1_and_2": "DeepSpeedZeroOptimizer.unscale_and_clip_grads",
    "zero.stage3": "DeepSpeedZeroOptimizer_Stage3.unscale_and_clip_grads",
    "fp16.fused_optimizer": "FP16_Optimizer.unscale_and_clip_grads",
    "fp16.unfused_optimizer": "FP16_UnfusedOptimizer.unscale_and_clip_grads",
    "utils": "clip_tensors_by_global_norm",
}


@dataclass
class _Update:
    """The engine is taking a step."""

    clip: float
    loss_scale: float  # with which backward ran; the step may change it before it unscales
    captured: set[torch.Tensor] = field(default_factory=set)  # flat masters


class DeepSpeedLoop:
    def __init__(self, probe: Probe) -> None:
        self._probe = probe
        self._source: DeepSpeedSource | None = None
        self._update: _Update | None = None
        self._in_backward = False

    def install(self) -> None:
        def patch_engine(module: ModuleType) -> None:
            wrap(module, "DeepSpeedEngine.backward", self._engine_backward)
            wrap(module, "DeepSpeedEngine._take_model_step", self._step)
            wrap(module, "clip_grad_norm_", self._clip_plain_gradients)

        when_imported(ENGINE, patch_engine)
        for name, path in _CLIPPING.items():
            watch = functools.partial(observe, path=path, observer=self._before_clipping)
            when_imported(f"deepspeed.runtime.{name}", watch)
        wrap(torch.autograd, "backward", self._backward)

    def follow(self, source: DeepSpeedSource) -> None:
        self._source = source
        for optimizer in source.optimizers:
            optimizer.register_step_pre_hook(self._before_optimizer)
            optimizer.register_step_post_hook(self._after_optimizer)

    def _engine_backward(
        self, original: Function, engine: Any, /, loss: Any, *args: Any, **kwargs: Any
    ) -> Any:
        if self._source is None or engine is not self._source.engine:
            return original(engine, loss, *args, **kwargs)
        is_divided = kwargs.get("scale_wrt_gas", args[1] if len(args) > 1 else True)
        factor = 1 / engine.gradient_accumulation_steps() if is_divided else 1.0
        self._probe.loss.add(loss, factor=factor)
        return self._run_backward(original, engine, loss, *args, **kwargs)

    def _backward(self, original: Function, /, tensors: Any, *args: Any, **kwargs: Any) -> Any:
        """After a plain `loss.backward()`, the engine's hooks divide the gradients."""
        if self._source is None or self._in_backward:
            return original(tensors, *args, **kwargs)
        engine = self._source.engine
        if isinstance(tensors, torch.Tensor) and tensors.numel() == 1:
            factor = 1 / engine.gradient_accumulation_steps() / _loss_scale(engine)
            self._probe.loss.add(tensors, factor=factor)
        return self._run_backward(original, tensors, *args, **kwargs)

    def _run_backward(self, original: Function, /, *args: Any, **kwargs: Any) -> Any:
        self._in_backward = True
        try:
            return original(*args, **kwargs)
        finally:
            self._in_backward = False

    def _step(self, original: Function, engine: Any, /, *args: Any, **kwargs: Any) -> Any:
        if self._source is None or engine is not self._source.engine:
            return original(engine, *args, **kwargs)
        probe, skipped_before = self._probe, engine.skipped_steps
        _ = probe.step  # which the engine is about to count
        probe.capture_weights()
        self._update = update = _Update(engine.gradient_clipping(), _loss_scale(engine))
        try:
            result = original(engine, *args, **kwargs)
        finally:
            self._update = None
        skipped = engine.skipped_steps > skipped_before
        if engine.fp16_enabled():
            probe.offer("loss_scale", update.loss_scale)
        # Without clipping, only some of its optimizers take the norm.
        if update.clip and not skipped and (norm := engine.get_global_grad_norm()) is not None:
            is_scaled = type(engine.optimizer).__name__ == "FP16_UnfusedOptimizer"
            probe.offer("grad_norm", norm / update.loss_scale if is_scaled else norm)
        probe.finish_step(skipped=skipped)
        return result

    def _clip_plain_gradients(self, original: Function, /, *args: Any, **kwargs: Any) -> Any:
        self._capture(None)
        norm = original(*args, **kwargs)
        if self._update is not None:
            self._probe.offer("grad_norm", norm)
        return norm

    def _before_clipping(self, call: Arguments) -> None:
        wrapper, *rest = positional(call)
        if flats := getattr(wrapper, "fp32_partitioned_groups_flat", None):
            self._capture([flats[rest[0]]])
        elif flats := getattr(wrapper, "single_partition_of_fp32_groups", None):
            self._capture([flat for flat in flats if flat.grad is rest[0][0]])
        else:
            self._capture(None)

    def _capture(self, weights: Sequence[torch.Tensor] | None) -> None:
        source, update = self._source, self._update
        if source is None or update is None:
            return
        masters = source.masters_in(weights)
        update.captured.update(weights or (master.weight for master in masters))
        self._probe.capture_gradients(clip=update.clip, loss_scale=update.loss_scale, of=masters)

    def _before_optimizer(self, optimizer: Any, _: object, options: dict[str, Any]) -> None:
        """The CPU's Adam may be given the factor that unscales and clips."""
        if self._update is None:
            return
        weights = optimized_parameters([optimizer])
        if weights.isdisjoint(self._update.captured):
            self._capture(list(weights))
        self._probe.before_update([optimizer], loss_scale=1 / options.get("grad_scale", 1.0))

    def _after_optimizer(self, *_: object) -> None:
        if self._update is not None:
            self._probe.after_update()


def positional(call: Arguments) -> Sequence[Any]:
    """DeepSpeed's profiling decorator hides the names of a method's arguments."""
    return call.get("args") or list(call.values())


def _loss_scale(engine: Any) -> float:
    wrapper = engine.optimizer
    if getattr(wrapper, "custom_loss_scaler", False):
        return float(wrapper.external_loss_scale)
    holders = (getattr(wrapper, name, None) for name in ("loss_scaler", "loss_scale_config"))
    return float(getattr(next(filter(None, holders), wrapper), "cur_scale", 1.0))
