"""LayerNorm and RMSNorm over the last dimension. Their statistics are [rows]."""

from __future__ import annotations

from typing import Any

from torch import Tensor

from fp8check.emulation.kernel import as_matrix, load, release, stored_as
from fp8check.emulation.quantize import deliver, recipe_of_quantizer

__all__ = ["layernorm_bwd", "layernorm_fwd", "rmsnorm_bwd", "rmsnorm_bwd_add", "rmsnorm_fwd"]


def _gain(weight: Tensor, zero_centered: bool) -> Tensor:
    return load(weight) + 1 if zero_centered else load(weight)


def _deliver(result: Tensor, dtype: Any, quantizer: Any, out: Any) -> Any:
    """Unlike an activation, a norm takes the amax of its result as it is stored."""
    if quantizer and not recipe_of_quantizer(quantizer).casts_in_kernel and release() >= (2, 10):
        result = result.to(stored_as(dtype))
    return deliver(result, dtype, quantizer, out)


def layernorm_fwd(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    eps: float,
    ln_out: Any,
    quantizer: Any,
    otype: Any,
    sm_margin: int,
    zero_centered_gamma: bool,
) -> list[Any]:
    x = load(input)
    mean = x.mean(-1, keepdim=True)
    centered = x - mean
    rsigma = (centered.square().mean(-1, keepdim=True) + eps).rsqrt()
    result = centered * rsigma * _gain(weight, zero_centered_gamma)
    if bias is not None:
        result += load(bias)
    return [_deliver(result, otype, quantizer, ln_out), mean.flatten(), rsigma.flatten()]


def rmsnorm_fwd(
    input: Tensor,
    weight: Tensor,
    eps: float,
    ln_out: Any,
    quantizer: Any,
    otype: Any,
    sm_margin: int,
    zero_centered_gamma: bool,
) -> list[Any]:
    x = load(input)
    rsigma = (x.square().mean(-1, keepdim=True) + eps).rsqrt()
    result = x * rsigma * _gain(weight, zero_centered_gamma)
    return [_deliver(result, otype, quantizer, ln_out), None, rsigma.flatten()]


def _backward(dz: Tensor, centered: Tensor, rsigma: Tensor, gain: Tensor) -> tuple[Tensor, Tensor]:
    """The gradients of `centered` [rows, width] and of the gain."""
    rsigma = load(rsigma).reshape(-1, 1)
    normal, scaled = centered * rsigma, dz * gain
    along = (scaled * normal).mean(-1, keepdim=True)
    return (scaled - normal * along) * rsigma, (dz * normal).sum(0)


def layernorm_bwd(
    dz: Tensor,
    x: Tensor,
    mu: Tensor,
    rsigma: Tensor,
    gamma: Tensor,
    sm_margin: int,
    zero_centered_gamma: bool,
) -> list[Tensor]:
    centered = as_matrix(load(x)) - load(mu).reshape(-1, 1)
    dz = load(dz).reshape(centered.shape)
    dx, dgamma = _backward(dz, centered, rsigma, _gain(gamma, zero_centered_gamma))
    dx -= dx.mean(-1, keepdim=True)
    dx = deliver(dx.reshape(x.shape), x.dtype)
    return [dx, deliver(dgamma, gamma.dtype), deliver(dz.sum(0), gamma.dtype)]


def rmsnorm_bwd_add(
    dz: Tensor,
    x: Tensor,
    add: Tensor | None,
    rsigma: Tensor,
    gamma: Tensor,
    sm_margin: int,
    zero_centered_gamma: bool,
) -> list[Tensor]:
    matrix = as_matrix(load(x))
    gain = _gain(gamma, zero_centered_gamma)
    dx, dgamma = _backward(load(dz).reshape(matrix.shape), matrix, rsigma, gain)
    if add is not None:
        dx += load(add).reshape(dx.shape)
    return [deliver(dx.reshape(x.shape), x.dtype), deliver(dgamma, gamma.dtype)]


def rmsnorm_bwd(
    dz: Tensor, x: Tensor, rsigma: Tensor, gamma: Tensor, sm_margin: int, zero_centered_gamma: bool
) -> list[Tensor]:
    return rmsnorm_bwd_add(dz, x, None, rsigma, gamma, sm_margin, zero_centered_gamma)
