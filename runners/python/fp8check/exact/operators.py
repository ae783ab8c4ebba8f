"""Float64 forms of the operators whose kernels insist on fp32."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch._ops import OpOverload

from fp8check.errors import EscapeError
from fp8check.patching import Function

aten = torch.ops.aten

_FUSED_OPTIMIZERS = (aten._fused_adam_, aten._fused_adamw_, aten._fused_sgd_, aten._fused_adagrad_)


def _scaled_mm(
    a: torch.Tensor,
    b: torch.Tensor,
    scale_a: torch.Tensor,
    scale_b: torch.Tensor,
    bias: torch.Tensor | None = None,
    scale_result: torch.Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    use_fast_accum: bool = False,
) -> torch.Tensor:
    """Tensor cores err by 1e-4. Here the codes are summed exactly, and scaled afterwards."""
    per_tensor = scale_a.numel() == 1 and scale_b.numel() == 1
    rowwise = scale_a.shape == (a.shape[0], 1) and scale_b.shape == (1, b.shape[1])
    if not (per_tensor or rowwise) or out_dtype != torch.float64 or scale_result is not None:
        raise EscapeError(
            "the operator aten._scaled_mm escaped `exact`, which has it with per-tensor or rowwise "
            "scales and a high-precision result only: use `numerics: native`"
        )
    product = (a.double() @ b.double()) * scale_a.double() * scale_b.double()
    return product if bias is None else product + bias.double()


def _unscale(
    gradients: Sequence[torch.Tensor], found_inf: torch.Tensor, inverse: torch.Tensor
) -> None:
    for gradient in gradients:
        found_inf.masked_fill_(~gradient.isfinite().all(), 1)
        gradient.mul_(inverse.reshape(()))


def _update_scale(
    scale: torch.Tensor,
    good_steps: torch.Tensor,
    found_inf: torch.Tensor,
    growth: float,
    backoff: float,
    interval: int,
) -> torch.Tensor:
    good_steps.fill_(0 if found_inf else int(good_steps) + 1)
    if found_inf:
        scale.mul_(backoff)
    elif good_steps == interval:
        good_steps.zero_()
        if (scale * growth).float().isfinite():
            scale.mul_(growth)
    return scale


def _fused_optimizer(func: OpOverload, /, *args: Any, **kwargs: Any) -> Any:
    """It takes float64 weights, but reads counts and a loss scale as fp32, which holds them."""
    given = dict(zip((argument.name for argument in func._schema.arguments), args, strict=False))
    if "state_steps" in given:
        given["state_steps"] = [count.float() for count in given["state_steps"]]
    for name in ("grad_scale", "found_inf"):
        if kwargs.get(name) is not None:
            kwargs[name] = kwargs[name].float()
    if "lr" in kwargs:
        kwargs["lr"] = float(kwargs["lr"])
    return func.overloadpacket.default(*given.values(), **kwargs)


FP32_ONLY: Mapping[OpOverload, Function] = {
    aten._scaled_mm.default: _scaled_mm,
    aten._amp_foreach_non_finite_check_and_unscale_.default: _unscale,
    aten._amp_update_scale_.default: _update_scale,
    **{
        overload: functools.partial(_fused_optimizer, overload)
        for packet in _FUSED_OPTIMIZERS
        for overload in (packet.default, packet.tensor_lr)
    },
}
