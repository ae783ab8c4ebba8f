"""Activations and their derivatives, each fused with a cast.

A gated one takes [..., 2 * width], and multiplies the first half's activation by the second half.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from fp8check.emulation.kernel import as_matrix, load
from fp8check.emulation.quantize import deliver, recipe_of_quantizer

__all__ = [
    *("gelu", "dgelu", "dbias_dgelu", "geglu", "dgeglu"),
    *("qgelu", "dqgelu", "dbias_dqgelu", "qgeglu", "dqgeglu"),
    *("relu", "drelu", "dbias_drelu", "reglu", "dreglu"),
    *("srelu", "dsrelu", "dbias_dsrelu", "sreglu", "dsreglu"),
    *("silu", "dsilu", "dbias_dsilu", "swiglu", "dswiglu"),
    *("glu", "dglu", "clamped_swiglu", "clamped_dswiglu", "situglu", "dsituglu"),
    *("scaled_swiglu", "scaled_dswiglu", "scaled_srelu", "scaled_dsrelu"),
    *("scaled_clamped_swiglu", "scaled_clamped_dswiglu", "scaled_situglu", "scaled_dsituglu"),
]


class Curve(NamedTuple):
    value: Callable[[Tensor], Tensor]
    derivative: Callable[[Tensor], Tensor]


def _sigmoid_slope(x: Tensor) -> Tensor:
    sigmoid = x.sigmoid()
    return sigmoid * (1 - sigmoid)


def _swish(alpha: float) -> Curve:
    return Curve(
        lambda x: x * (alpha * x).sigmoid(),
        lambda x: alpha * x * _sigmoid_slope(alpha * x) + (alpha * x).sigmoid(),
    )


def _clamped(curve: Curve, low: float, high: float) -> Curve:
    return Curve(
        lambda x: curve.value(x.clamp(low, high)),
        lambda x: curve.derivative(x.clamp(low, high)) * ((x >= low) & (x <= high)),
    )


def _line(offset: float) -> Curve:
    return Curve(lambda x: x + offset, torch.ones_like)


def _soft_limit(limit: float) -> Curve:
    return Curve(lambda x: limit * (x / limit).tanh(), lambda x: 1 - (x / limit).tanh().square())


GELU = Curve(
    lambda x: functional.gelu(x, approximate="tanh"),
    lambda x: torch.ops.aten.gelu_backward(torch.ones_like(x), x, approximate="tanh"),
)
_RELU = Curve(torch.relu, lambda x: (x > 0).to(x.dtype))
_SQUARED_RELU = Curve(lambda x: x.relu().square(), lambda x: 2 * x.relu())
_SIGMOID = Curve(torch.sigmoid, _sigmoid_slope)
_IDENTITY = Curve(lambda x: x, torch.ones_like)


def _ungated(curve: Curve) -> tuple[Callable[..., Any], ...]:
    def forward(input: Tensor, quantizer: Any) -> Any:
        return deliver(curve.value(load(input)), input.dtype, quantizer)

    def input_grad(grad: Tensor, fwd_input: Tensor) -> Tensor:
        return load(grad).reshape(fwd_input.shape) * curve.derivative(load(fwd_input))

    def backward(grad: Tensor, fwd_input: Tensor, quantizer: Any) -> Any:
        return deliver(input_grad(grad, fwd_input), fwd_input.dtype, quantizer)

    def backward_with_bias(grad: Tensor, fwd_input: Tensor, quantizer: Any) -> list[Any]:
        result = input_grad(grad, fwd_input)
        is_fused = recipe_of_quantizer(quantizer).casts_in_kernel
        summed = result if is_fused else load(deliver(result, grad.dtype))
        bias_grad = deliver(as_matrix(summed).sum(0), grad.dtype)
        return [bias_grad, deliver(result, grad.dtype, quantizer)]

    return forward, backward, backward_with_bias


def _gated(gate: Curve, linear: Curve = _IDENTITY) -> tuple[Callable[..., Any], ...]:
    def forward(input: Tensor, quantizer: Any) -> Any:
        first, second = load(input).chunk(2, -1)
        return deliver(gate.value(first) * linear.value(second), input.dtype, quantizer)

    def backward(grad: Tensor, fwd_input: Tensor, quantizer: Any) -> Any:
        first, second = load(fwd_input).chunk(2, -1)
        grad = load(grad).reshape(first.shape)
        halves = (
            gate.derivative(first) * grad * linear.value(second),
            gate.value(first) * grad * linear.derivative(second),
        )
        return deliver(torch.cat(halves, -1), fwd_input.dtype, quantizer)

    return forward, backward


gelu, dgelu, dbias_dgelu = _ungated(GELU)
qgelu, dqgelu, dbias_dqgelu = _ungated(_swish(1.702))
relu, drelu, dbias_drelu = _ungated(_RELU)
srelu, dsrelu, dbias_dsrelu = _ungated(_SQUARED_RELU)
silu, dsilu, dbias_dsilu = _ungated(_swish(1.0))
geglu, dgeglu = _gated(GELU)
qgeglu, dqgeglu = _gated(_swish(1.702))
reglu, dreglu = _gated(_RELU)
sreglu, dsreglu = _gated(_SQUARED_RELU)
swiglu, dswiglu = _gated(_swish(1.0))
glu, dglu = _gated(_SIGMOID)


def _clamped_swiglu(
    limit: float = 7.0, alpha: float = 1.702, glu_linear_offset: float = 1.0
) -> tuple[Callable[..., Any], ...]:
    gate = _clamped(_swish(alpha), -torch.inf, limit)
    return _gated(gate, _clamped(_line(glu_linear_offset), -limit, limit))


def clamped_swiglu(input: Tensor, quantizer: Any, *args: float, **kwargs: float) -> Any:
    return _clamped_swiglu(*args, **kwargs)[0](input, quantizer)


def clamped_dswiglu(grad: Tensor, x: Tensor, quantizer: Any, *args: float, **kwargs: float) -> Any:
    return _clamped_swiglu(*args, **kwargs)[1](grad, x, quantizer)


def _situglu(beta1: float = 4.0, beta2: float = 25.0) -> tuple[Callable[..., Any], ...]:
    limited = _soft_limit(beta1)
    gate = Curve(
        lambda x: limited.value(x) * x.sigmoid(),
        lambda x: limited.derivative(x) * x.sigmoid() + limited.value(x) * _sigmoid_slope(x),
    )
    return _gated(gate, _soft_limit(beta2))


def situglu(input: Tensor, quantizer: Any, *args: float, **kwargs: float) -> Any:
    return _situglu(*args, **kwargs)[0](input, quantizer)


def dsituglu(grad: Tensor, x: Tensor, quantizer: Any, *args: float, **kwargs: float) -> Any:
    return _situglu(*args, **kwargs)[1](grad, x, quantizer)


def _in_blocks(x: Tensor, block: int, *, apart: bool) -> Tensor:
    """Between alternating blocks of the two halves, and the halves apart."""
    if not block:
        return x
    blocks = torch.unflatten(x, -1, (-1, 2, block) if apart else (2, -1, block))
    return blocks.transpose(-2, -3).flatten(-3)


def _scaled(make: Callable[..., tuple[Callable[..., Any], ...]]) -> tuple[Callable[..., Any], ...]:
    """Times each token's scale. The activation's settings precede the interleaved blocks' size."""

    def forward(input: Tensor, scales: Tensor, quantizer: Any, *settings: Any) -> Any:
        *own, block = settings or [0]
        plain = make(*own)[0](_in_blocks(load(input), block, apart=True), None)
        return deliver(plain * load(scales).view(*plain.shape[:-1], 1), input.dtype, quantizer)

    def backward(grad: Tensor, x: Tensor, scales: Tensor, quantizer: Any, *settings: Any) -> Any:
        *own, block = settings[:-1] or [0]
        value, slope, *_ = make(*own)
        halves = _in_blocks(load(x), block, apart=True)
        dx = slope(load(grad) * load(scales).view(*grad.shape[:-1], 1), halves, None)
        dscales = (load(grad) * value(halves, None)).sum(-1).view(scales.shape).to(scales.dtype)
        dx = deliver(_in_blocks(dx, block, apart=False), x.dtype, quantizer)
        return dx, dscales if settings[-1] else None

    return forward, backward


scaled_swiglu, scaled_dswiglu = _scaled(lambda: (swiglu, dswiglu))
scaled_srelu, scaled_dsrelu = _scaled(lambda: (srelu, dsrelu))
scaled_clamped_swiglu, scaled_clamped_dswiglu = _scaled(_clamped_swiglu)
scaled_situglu, scaled_dsituglu = _scaled(_situglu)
