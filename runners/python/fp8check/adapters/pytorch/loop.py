"""Follows an ordinary PyTorch training loop: backward, clipping and the optimizer's step."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any

import torch
from torch.amp.grad_scaler import OptState
from torch.optim import Optimizer
from torch.optim import optimizer as hooks

from fp8check.adapters.pytorch.loss_scale import GradientWatch
from fp8check.adapters.pytorch.losses import ChunkedLosses, Schedules
from fp8check.adapters.pytorch.source import PyTorchSource, optimized_parameters
from fp8check.errors import ProbeError
from fp8check.patching import Arguments, Function, observe, when_imported, wrap
from fp8check.probe.session import Probe

Call = tuple[tuple[Any, ...], dict[str, Any]]


@dataclass
class _OpenStep:
    """Backward has run, and no optimizer has stepped since."""

    chunks: ChunkedLosses = field(default_factory=ChunkedLosses)
    zeroed: set[torch.Tensor] = field(default_factory=set)  # parameters, since the last backward
    clipped: set[torch.Tensor] = field(default_factory=set)
    clipping: tuple[float, Any] | None = None  # the limit and the norm of the first call
    norm_type: float = 2.0
    overflowed: bool = False


class PyTorchLoop:
    """A step ends with the first `optimizer.step()` after backward, or when GradScaler skips it.

    Later calls, such as a second optimizer's, are updates of that step.
    """

    def __init__(self, probe: Probe) -> None:
        self._probe = probe
        self._schedules = Schedules(self._open, self._add_loss)
        self._watch = GradientWatch(probe)
        self._step: _OpenStep | None = None
        self._in_backward = False
        self._updating: Optimizer | None = None
        self._was_skipped = False
        self._has_updated = False
        self.has_scaler = False
        self._scaler: Any = None  # the GradScaler that has scaled a loss of this step
        self._loss_scale = 1.0

    def install(self) -> None:
        wrap(torch.autograd, "backward", self._backward)
        observe(torch.autograd, "grad", lambda _: self._open())  # its roots need not be losses
        observe(torch.amp.grad_scaler, "GradScaler.__init__", self._before_new_scaler)
        observe(torch.amp.grad_scaler, "GradScaler.scale", self._before_loss_scaling)
        when_imported("torch.distributed.fsdp.sharded_grad_scaler", self._patch_sharded_scaler)
        wrap(torch.amp.grad_scaler, "GradScaler.step", self._scaled_step)
        observe(torch.amp.grad_scaler, "GradScaler.update", self._before_scale_update)
        observe(torch.nn.utils.clip_grad, "_get_total_norm", self._before_norm)
        wrap(torch.nn.utils.clip_grad, "_clip_grads_with_norm_", self._clip_by_norm)
        observe(torch.nn.utils.clip_grad, "clip_grad_value_", self._before_clipping_by_value)
        observe(hooks, "Optimizer.zero_grad", self._before_zeroing)
        observe(torch.nn, "Module.zero_grad", self._before_zeroing)
        hooks.register_optimizer_step_pre_hook(self._before_optimizer)
        hooks.register_optimizer_step_post_hook(self._after_optimizer)
        self._schedules.install()
        self._watch.install()

    def _patch_sharded_scaler(self, module: ModuleType) -> None:
        observe(module, "ShardedGradScaler.scale", self._before_loss_scaling)
        observe(module, "ShardedGradScaler.update", self._before_scale_update)

    @property
    def _source(self) -> PyTorchSource | None:
        source = self._probe.source
        return source if isinstance(source, PyTorchSource) else None

    def _open(self) -> None:
        if self._source is not None and self._updating is None:
            self._step = self._step or _OpenStep()
            self._step.zeroed.clear()

    def _backward(
        self, original: Function, /, tensors: Any, grad_tensors: Any = None, *args: Any, **kw: Any
    ) -> Any:
        # Recomputation calls backward again, and so does a line search.
        if self._in_backward or self._updating is not None or self._source is None:
            return original(tensors, grad_tensors, *args, **kw)
        self._open()
        assert self._step is not None
        seeds = _as_list(grad_tensors)
        for index, root in enumerate([] if self._schedules.is_running else _as_list(tensors)):
            # A root with a given gradient is a pipeline stage's output, not a loss.
            is_loss = isinstance(root, torch.Tensor) and (not seeds or seeds[index] is None)
            if is_loss and not self._step.chunks.is_restated(root):
                self._add_loss(root, 1.0)
        self._in_backward = True
        try:
            return original(tensors, grad_tensors, *args, **kw)
        finally:
            self._in_backward = False

    def _add_loss(self, loss: torch.Tensor, factor: float) -> None:
        if self._source is not None:
            self._probe.loss.add(loss, factor=factor / self._loss_scale)
            if self._probe.require_settings().measures_loss_scale:
                self._watch.start(self._source)

    def _before_zeroing(self, call: Arguments) -> None:
        """Losses whose gradients are all thrown away, as before a rerun, are no part of a step."""
        step, source, owner = self._step, self._source, call["self"]
        if step is None or source is None or step.overflowed or self._updating is not None:
            return
        is_module = isinstance(owner, torch.nn.Module)
        step.zeroed |= set(owner.parameters()) if is_module else optimized_parameters([owner])
        if step.zeroed >= optimized_parameters(source.optimizers):
            self._step = None
            self._probe.loss.clear()
            self._watch.stop()
            if step.clipping is not None:
                self._probe.discard_step()

    def _before_new_scaler(self, call: Arguments) -> None:
        self.has_scaler |= call["enabled"]

    def _before_loss_scaling(self, call: Arguments) -> None:
        if call["self"].is_enabled() and self._source is not None:
            self._probe.require_eager()
            self._scaler, self._loss_scale = call["self"], call["self"].get_scale()
            self._probe.offer("loss_scale", self._loss_scale)

    def _scaled_step(self, original: Function, scaler: Any, /, *args: Any, **kwargs: Any) -> Any:
        result = original(scaler, *args, **kwargs)
        if self._step is not None and scaler is self._scaler:
            self._step.overflowed = True  # though another optimizer may yet step
        return result

    def _before_scale_update(self, call: Arguments) -> None:
        if call["self"] is self._scaler:
            if self._step is not None:
                self._finish(skipped=True)
            self._scaler, self._loss_scale = None, 1.0

    def _before_gradients_change(self, source: PyTorchSource) -> None:
        self._find_scaled_gradients(source)
        self._watch.finish(source)

    def _find_scaled_gradients(self, source: PyTorchSource) -> None:
        """GradScaler unscales each optimizer's gradients apart, and a fused optimizer its own."""
        states = self._scaler._per_optimizer_states if self._scaler else {}
        ready = [
            optimizer
            for optimizer in (source.optimizers if self._scaler else ())
            if states.get(id(optimizer), {}).get("stage", OptState.READY) is OptState.READY
        ]
        done = optimized_parameters(each for each in source.optimizers if each not in ready)
        source.gradient_scales = dict.fromkeys(optimized_parameters(ready) - done, self._loss_scale)

    def _before_norm(self, call: Arguments) -> None:
        if self._step is not None and self._step.clipping is None:
            self._step.norm_type = float(call["norm_type"])

    def _clip_by_norm(
        self,
        original: Function,
        /,
        parameters: Any,
        max_norm: float,
        total_norm: Any,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        parameters = [parameters] if isinstance(parameters, torch.Tensor) else list(parameters)
        step, source = self._step, self._source
        if step is not None and source is not None and step.clipping is None:
            self._before_gradients_change(source)
            self._probe.capture_gradients(clip=float(max_norm))
            step.clipping = (max_norm, total_norm)
        limit, norm = step.clipping if step and step.clipping else (None, None)
        if step is not None and limit == max_norm and norm is total_norm:
            step.clipped.update(parameters)
        elif source is not None and not source.layout.keys().isdisjoint(parameters):
            self._probe.forget_clipping()
        return original(parameters, max_norm, total_norm, *args, **kwargs)

    def _before_clipping_by_value(self, _: Arguments) -> None:
        if self._source is not None:
            if self._step is not None:
                self._before_gradients_change(self._source)
                self._probe.capture_gradients()
            self._probe.forget_clipping()

    def _before_optimizer(
        self, optimizer: Optimizer, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Call | None:
        if self._source is None or optimizer not in self._source.optimizers:
            return None
        closure = kwargs.get("closure", args[1] if len(args) > 1 else None)
        if closure is None or self._updating is not None:
            self._before_update(optimizer)
            return None
        return args[:1], {**kwargs, "closure": self._updating_after(closure, optimizer)}

    def _updating_after(
        self, closure: Callable[[], object], optimizer: Optimizer
    ) -> Callable[[], object]:
        """With a closure, as Lightning uses, backward runs inside `optimizer.step()`."""

        def run() -> object:
            result = closure()
            if self._updating is None:
                self._before_update(optimizer)
            return result

        return run

    def _before_update(self, optimizer: Optimizer) -> None:
        """Of optimizers that call one another, the innermost does the update."""
        source, step = self._source, self._step
        assert source is not None
        is_idle = not self._has_updated or not any(g.get("lr", 1) for g in optimizer.param_groups)
        if step is None and (is_idle or self._was_skipped):
            return  # such as the idle step with which a checkpoint fills an optimizer's state
        if self._in_backward:
            self._probe.refuse(
                "an optimizer steps inside backward, before the other gradients exist: "
                "step after backward, or read the trainer's log instead"
            )
        self._probe.require_eager()
        with self._probe.working():
            source.require_all_placed()  # an optimizer may have been given more since
        if (overflow := getattr(optimizer, "found_inf", None)) is not None and overflow.item():
            return  # a fused optimizer is called even then
        if step is not None:
            held = {master.weight for master in source.masters}
            self._review_gradients(step, {weight for weight in held if weight.grad is not None})
        self._before_gradients_change(source)
        self._updating = optimizer
        self._probe.before_update([optimizer], late=step is None)

    def _review_gradients(self, step: _OpenStep, with_gradient: set[torch.Tensor]) -> None:
        if step.clipping is not None:
            is_whole = step.clipped >= with_gradient and step.norm_type == 2
            self._probe.offer("grad_norm" if is_whole else "clipped_norm", step.clipping[1])
            if not is_whole:
                self._probe.forget_clipping()
        if not self._has_updated:
            self._has_updated = True
            ranks = self._probe.exchange.gather(bool(with_gradient))
            if ranks and not any(ranks):
                self._probe.report(
                    ProbeError(
                        "the first step had no gradient on any weight that the optimizer holds: "
                        "make the optimizer after whatever replaces the weights, such as sharding"
                    )
                )

    def _after_optimizer(self, optimizer: Optimizer, *_: object) -> None:
        if optimizer is self._updating:
            self._updating = None
            self._probe.after_update(late=self._step is None)
            if self._step is not None:
                self._finish(skipped=False)
        elif self._step is None and self._source and optimizer in self._source.optimizers:
            self._probe.keep_updated()  # an outer optimizer may have gathered weights since

    def _finish(self, *, skipped: bool) -> None:
        self._step, self._was_skipped = None, skipped
        self._watch.stop()
        self._probe.finish_step(skipped=skipped)


def _as_list(value: Any) -> list[Any]:
    if value is None:
        return []
    return list(value) if isinstance(value, list | tuple) else [value]
