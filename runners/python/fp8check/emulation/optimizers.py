"""The multi-tensor kernels: Adam, SGD, scaling and norms.

Each takes parallel lists of tensors, and a flag that is set when something is not finite.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fp8check.emulation.kernel import accumulator, c_float, is_exact, load, store
from fp8check.emulation.recipes.base import amax_of, encode

__all__ = [
    "multi_tensor_adam",
    "multi_tensor_adam_capturable",
    "multi_tensor_adam_capturable_master",
    "multi_tensor_adam_fp8",
    "multi_tensor_adam_param_remainder",
    "multi_tensor_l2norm",
    "multi_tensor_scale",
    "multi_tensor_scale_tensor",
    "multi_tensor_sgd",
    "multi_tensor_unscale_l2norm",
]

_Lists = Sequence[Sequence[Tensor]]


def _flat(tensor: Tensor) -> Tensor:
    return load(tensor).flatten()


class _Adam(NamedTuple):
    lr: float
    beta1: float
    beta2: float
    epsilon: float
    step: int
    decouples_decay: int
    corrects_bias: int
    decay: float

    def update(self, grad: Tensor, weight: Tensor, m: Tensor, v: Tensor) -> Tensor:
        """Writes the moments, and returns the new weight: flat, and not yet rounded."""
        beta1, beta2 = c_float(self.beta1), c_float(self.beta2)
        grad, weight = _flat(grad), _flat(weight)
        if not self.decouples_decay:
            grad = grad + self.decay * weight
        first = beta1 * _flat(m) + (1 - beta1) * grad
        second = beta2 * _flat(v) + (1 - beta2) * grad * grad
        store(m, first)
        store(v, second)
        if self.corrects_bias:
            first, second = first / (1 - beta1**self.step), second / (1 - beta2**self.step)
        change = first / (second.sqrt() + self.epsilon)
        if self.decouples_decay:
            change += self.decay * weight
        return weight - float(self.lr) * change


def multi_tensor_adam(chunk_size: int, noop_flag: Tensor, lists: _Lists, *settings: Any) -> None:
    """The lists are gradients, parameters, both moments and, optionally, masters."""
    adam = _Adam(*settings)
    for grad, parameter, m, v, *master in zip(*lists, strict=True):
        weight = adam.update(grad, master[0] if master else parameter, m, v)
        for target in (parameter, *master):
            store(target, weight)


def multi_tensor_adam_param_remainder(
    chunk_size: int, noop_flag: Tensor, lists: _Lists, *settings: Any
) -> None:
    """A master's upper 16 bits, rounded half up, are the bf16 parameter; the rest is kept apart."""
    if is_exact():  # the parameter lacks nothing
        multi_tensor_adam(chunk_size, noop_flag, lists[:4], *settings)
        return
    adam = _Adam(*settings)
    for grad, parameter, m, v, remainder in zip(*lists, strict=True):
        upper = parameter.view(torch.int16)
        master = ((upper.flatten().int() << 16) + remainder.flatten()).view(torch.float32)
        bits = adam.update(grad, master, m, v).view(torch.int32)
        store(upper, (bits + (1 << 15)) >> 16)
        store(remainder, (bits << 16) >> 16)


def multi_tensor_adam_fp8(
    chunk_size: int, noop_flag: Tensor, lists: _Lists, *settings: Any
) -> None:
    """The parameters are FP8 bytes under delayed scaling. The last setting is their format."""
    adam, dtype = _Adam(*settings[:-1]), settings[-1]
    for grad, data, m, v, master, scale, amax, scale_inv in zip(*lists, strict=True):
        weight = adam.update(grad, master, m, v)
        store(master, weight)
        store(data, encode(weight.float() * scale.float(), dtype))
        amax.clamp_(min=amax_of(weight).reshape(()))
        store(scale_inv, scale.float().reciprocal())


def multi_tensor_adam_capturable(
    chunk_size: int, noop_flag: Tensor, lists: _Lists, *settings: Any
) -> None:
    """The rate and the step are tensors. The last setting unscales the gradients, in place."""
    if noop_flag.item() == 1:
        return
    lr, beta1, beta2, epsilon, step, *others, inv_scale = settings
    unscaled = [load(grad) * load(inv_scale).reshape(()) for grad in lists[0]]
    torch._foreach_copy_(list(lists[0]), unscaled)
    plain_settings = (lr.item(), beta1, beta2, epsilon, step.item(), *others)
    multi_tensor_adam(chunk_size, noop_flag, [unscaled, *lists[1:]], *plain_settings)


multi_tensor_adam_capturable_master = multi_tensor_adam_capturable


def multi_tensor_sgd(
    chunk_size: int,
    noop_flag: Tensor,
    lists: _Lists,
    decay: float,
    momentum: float,
    dampening: float,
    lr: float,
    nesterov: bool,
    first_run: bool,
    decay_after_momentum: bool,
    scale: float,
) -> None:
    """The lists are gradients, weights, momenta and, optionally, the weights' fp16 copies."""
    if noop_flag.item():
        return
    for grad, parameter, buffer, *copies in zip(*lists, strict=True):
        weight, change = _flat(parameter), _flat(grad) * scale
        if not decay_after_momentum:
            change += decay * weight
        if momentum:
            velocity = change if first_run else _flat(buffer) * momentum + (1 - dampening) * change
            store(buffer, velocity)
            change = change + momentum * velocity if nesterov else velocity
        if decay_after_momentum:
            change = change + decay * weight
        store(parameter, weight - lr * change)
        for copy in copies:
            store(copy, parameter)


def multi_tensor_scale(chunk_size: int, noop_flag: Tensor, lists: _Lists, scale: Any) -> None:
    for source, target in zip(*lists, strict=True):
        if not source.isfinite().all():
            noop_flag.fill_(1)
        store(target, load(source) * float(scale))


multi_tensor_scale_tensor = multi_tensor_scale


def multi_tensor_l2norm(
    chunk_size: int, noop_flag: Tensor, lists: _Lists, per_tensor: bool | None = None
) -> tuple[Tensor, Tensor]:
    return multi_tensor_unscale_l2norm(chunk_size, noop_flag, lists, 1.0, per_tensor)


def multi_tensor_unscale_l2norm(
    chunk_size: int,
    noop_flag: Tensor,
    lists: _Lists,
    inv_scale: Any,
    per_tensor: bool | None = None,
) -> tuple[Tensor, Tensor]:
    """The norm of all, as [1], and that of each tensor if it is asked for."""
    factor = float(inv_scale)
    squares = torch.stack([(load(tensor) * factor).square().sum() for tensor in lists[0]])
    if not squares.isfinite().all():
        noop_flag.fill_(1)
    each = squares.sqrt() if per_tensor else squares.new_empty(0, dtype=accumulator())
    return squares.sum().sqrt().reshape(1), each
