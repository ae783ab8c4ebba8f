"""Turns the losses of microbatches and ranks into one loss that no layout changes."""

from __future__ import annotations

import math
from collections.abc import Callable

import torch
from torch.distributed.tensor import DTensor

from fp8check.probe.exchange import Exchange


def scalar(value: torch.Tensor | float) -> float:
    """A DTensor's partial values are reduced, so every rank of its mesh must make this call."""
    if isinstance(value, DTensor):
        value = value.full_tensor()
    return float(value.detach()) if isinstance(value, torch.Tensor) else float(value)


class StepLoss:
    """Microbatches add up. Ranks are averaged, or pooled by token where tokens are counted."""

    def __init__(self, before_adding: Callable[[], None]) -> None:
        self._before_adding = before_adding
        # Kept as tensors until the step ends: reading one earlier would make the host wait for
        # the GPU, which can hide a missing wait in the trainer.
        self._losses: list[tuple[torch.Tensor, float]] = []
        self._tokens: list[torch.Tensor] = []

    def add(
        self, loss: torch.Tensor, *, factor: float = 1.0, tokens: torch.Tensor | None = None
    ) -> None:
        self._before_adding()
        self._losses.append((loss.detach().clone(), factor))
        if tokens is not None:
            self._tokens.append(tokens.detach().clone())

    def clear(self) -> None:
        self._losses, self._tokens = [], []

    def combine(self, exchange: Exchange) -> float | None:
        """Every rank calls this. Rank 0 gets the loss, unless no rank had one."""
        total = sum(scalar(loss) * factor for loss, factor in self._losses)
        weight = sum(map(scalar, self._tokens)) if self._tokens else float(bool(self._losses))
        shares = exchange.gather([total, weight])
        weights = math.fsum(weight for _, weight in shares)
        return sum(total for total, _ in shares) / weights if weights else None
