"""The softmax kernels of unfused attention, over scores [..., queries, keys]."""

from __future__ import annotations

import torch
from torch import Tensor

from fp8check.emulation.kernel import load

__all__ = [
    "scaled_aligned_causal_masked_softmax_backward",
    "scaled_aligned_causal_masked_softmax_forward",
    "scaled_masked_softmax_backward",
    "scaled_masked_softmax_forward",
    "scaled_softmax_backward",
    "scaled_softmax_forward",
    "scaled_upper_triang_masked_softmax_backward",
    "scaled_upper_triang_masked_softmax_forward",
]

_MASKED = -10000.0


def _scores(input: Tensor, scale: float) -> Tensor:
    """The forward kernels take the scale in their input's type."""
    return load(input) * torch.as_tensor(scale, dtype=input.dtype).item()


def scaled_softmax_forward(input: Tensor, scale: float) -> Tensor:
    return _scores(input, scale).softmax(-1).to(input.dtype)


def scaled_masked_softmax_forward(input: Tensor, mask: Tensor, scale: float) -> Tensor:
    """A row that is wholly masked gives zeros."""
    scores = _scores(input, scale).masked_fill(mask.bool(), _MASKED)
    return (scores.softmax(-1) * (scores.amax(-1, keepdim=True) != _MASKED)).to(input.dtype)


def scaled_aligned_causal_masked_softmax_forward(input: Tensor, scale: float) -> Tensor:
    """The last query sees every key."""
    queries, keys = input.shape[-2:]
    future = input.new_ones(queries, keys, dtype=torch.bool).triu(keys - queries + 1)
    return _scores(input, scale).masked_fill(future, -torch.inf).softmax(-1).to(input.dtype)


def scaled_softmax_backward(output_grad: Tensor, results: Tensor, scale: float) -> Tensor:
    weighted = load(output_grad) * load(results)
    grad = (weighted - load(results) * weighted.sum(-1, keepdim=True)) * float(scale)
    return grad.to(output_grad.dtype)


scaled_upper_triang_masked_softmax_forward = scaled_aligned_causal_masked_softmax_forward
scaled_masked_softmax_backward = scaled_softmax_backward
scaled_upper_triang_masked_softmax_backward = scaled_softmax_backward
scaled_aligned_causal_masked_softmax_backward = scaled_softmax_backward
