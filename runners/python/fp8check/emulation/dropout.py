"""Dropout with a mask of one bit for each element. It draws from torch's generator."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from fp8check.emulation.kernel import load
from fp8check.emulation.quantize import deliver, values_of

__all__ = ["dropout_bwd", "dropout_fwd"]


def _bits(device: torch.device) -> Tensor:
    return 1 << torch.arange(8, dtype=torch.uint8, device=device)


def _dropped(values: Tensor, mask: Tensor, probability: float) -> Tensor:
    is_kept = (mask[:, None] & _bits(mask.device)).bool().reshape(values.shape)
    return torch.where(is_kept, values / (1 - probability), 0)


def dropout_fwd(input: Any, dropout_probability: float, out: Tensor | None = None) -> list[Tensor]:
    values = values_of(input)
    draws = torch.rand(values.numel() // 8, 8, dtype=torch.float32, device=values.device)
    mask = ((draws >= dropout_probability) * _bits(values.device)).sum(1, dtype=torch.uint8)
    return [deliver(_dropped(values, mask, dropout_probability), input.dtype, None, out), mask]


def dropout_bwd(
    grad_output: Tensor, mask: Tensor, dropout_probability: float, grad_input: Tensor | None = None
) -> Any:
    grad = _dropped(load(grad_output), mask, dropout_probability)
    return deliver(grad, grad_output.dtype, None, grad_input)
