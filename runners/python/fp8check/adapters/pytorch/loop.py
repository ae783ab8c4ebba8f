"""Follows an ordinary PyTorch training loop: backward, clipping and the optimizer's step."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook

from fp8check.adapters.pytorch.source import PyTorchSource
from fp8check.patching import Arguments, Function, observe, wrap
from fp8check.probe.session import Probe

Call = tuple[tuple[Any, ...], dict[str, Any]]


class PyTorchLoop:
    """A step ends at the first `optimizer.step()` after backward.

    Other calls are no steps: a second optimizer's, or the idle one with which
    torch.distributed.checkpoint fills an optimizer's state.
    """

    def __init__(self, probe: Probe) -> None:
        self._probe = probe
        self._is_step_open = False  # backward has run, and no optimizer has stepped since
        self._in_backward = False
        self._loss_scale = 1.0

    def install(self) -> None:
        wrap(torch.autograd, "backward", self._backward)
        observe(torch.autograd, "grad", self._before_grad)
        observe(torch.amp.grad_scaler, "GradScaler.scale", self._before_loss_scaling)
        observe(torch.amp.grad_scaler, "GradScaler.update", self._before_scale_update)
        observe(torch.nn.utils.clip_grad, "_clip_grads_with_norm_", self._before_clipping)
        observe(torch.nn.utils.clip_grad, "clip_grad_value_", self._before_clipping)
        register_optimizer_step_pre_hook(self._before_update)

    @property
    def _is_followed(self) -> bool:
        return isinstance(self._probe.source, PyTorchSource)

    def _backward(
        self, original: Function, /, tensors: Any, grad_tensors: Any = None, *args: Any, **kw: Any
    ) -> Any:
        if self._in_backward or not self._is_followed:  # recomputation calls backward again
            return original(tensors, grad_tensors, *args, **kw)
        self._is_step_open = True
        seeds = _as_list(grad_tensors)
        for index, root in enumerate(_as_list(tensors)):
            # A root with a given gradient is a pipeline stage's output, not a loss.
            if isinstance(root, torch.Tensor) and (not seeds or seeds[index] is None):
                self._probe.loss.add(root, factor=1 / self._loss_scale)
        self._in_backward = True
        try:
            return original(tensors, grad_tensors, *args, **kw)
        finally:
            self._in_backward = False

    def _before_grad(self, _: Arguments) -> None:
        """Its roots need not be losses, so a loop without `backward` logs its loss itself."""
        self._is_step_open = self._is_followed

    def _before_loss_scaling(self, arguments: Arguments) -> None:
        self._loss_scale = arguments["self"].get_scale()

    def _before_scale_update(self, arguments: Arguments) -> None:
        """A step that is still open was skipped for an overflow, and is no part of the next."""
        if self._is_step_open and arguments["self"].is_enabled():
            self._is_step_open = False
            self._probe.discard_step()

    def _before_clipping(self, arguments: Arguments) -> None:
        if self._is_followed and self._is_step_open:
            self._probe.capture_gradients()
            if "total_norm" in arguments:
                self._probe.offer("grad_norm", arguments["total_norm"])

    def _before_update(
        self, optimizer: torch.optim.Optimizer, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Call | None:
        source = self._probe.source
        if not isinstance(source, PyTorchSource) or optimizer not in source.optimizers:
            return None
        closure = kwargs.get("closure", args[1] if len(args) > 1 else None)
        if closure is None:
            self._update()
            return None
        return args[:1], {**kwargs, "closure": self._updating_after(closure)}

    def _updating_after(self, closure: Callable[[], object]) -> Callable[[], object]:
        """With a closure, as Lightning uses, backward runs inside `optimizer.step()`."""

        def run() -> object:
            result = closure()
            self._update()
            return result

        return run

    def _update(self) -> None:
        if self._is_step_open:
            self._is_step_open = False
            if self._in_backward:
                self._probe.note(
                    "an optimizer steps inside backward, so later gradients were not recorded"
                )
            assert isinstance(self._probe.source, PyTorchSource)
            self._probe.source.require_all_placed()  # an optimizer may have been given more since
            self._probe.before_update()
            self._probe.finish_step()


def _as_list(value: Any) -> list[Any]:
    if value is None:
        return []
    return list(value) if isinstance(value, list | tuple) else [value]
