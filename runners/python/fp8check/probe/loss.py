"""Turns the losses of microbatches and ranks into one loss that no layout changes."""

from __future__ import annotations

import json
import math

import torch
import torch.distributed as dist
from torch.distributed.tensor import DTensor


def scalar(value: torch.Tensor | float) -> float:
    """A DTensor's partial values are reduced, so every rank of its mesh must make this call."""
    if isinstance(value, DTensor):
        value = value.full_tensor()
    return float(value.detach()) if isinstance(value, torch.Tensor) else float(value)


class StepLoss:
    """Microbatches add up. Ranks are averaged, or pooled by token where tokens are counted."""

    def __init__(self) -> None:
        # Kept as tensors until the step ends: reading one earlier would make the host wait for
        # the GPU, which can hide a missing wait in the trainer.
        self._losses: list[tuple[torch.Tensor, float]] = []
        self._tokens: list[torch.Tensor] = []

    def add(
        self, loss: torch.Tensor, *, factor: float = 1.0, tokens: torch.Tensor | None = None
    ) -> None:
        self._losses.append((loss.detach().clone(), factor))
        if tokens is not None:
            self._tokens.append(tokens.detach().clone())

    def combine(self, step: int) -> float | None:
        """Every rank calls this. Rank 0 gets the loss, unless no rank had one."""
        total = sum(scalar(loss) * factor for loss, factor in self._losses)
        weight = sum(map(scalar, self._tokens)) if self._tokens else float(bool(self._losses))
        shares = _gather_on_rank_0(f"fp8check/loss/{step}", [total, weight])
        weights = math.fsum(weight for _, weight in shares)
        return sum(total for total, _ in shares) / weights if weights else None


def _gather_on_rank_0(key: str, share: list[float]) -> list[list[float]]:
    """Goes through the rendezvous store, so the trainer's order of collectives is untouched."""
    if not dist.is_initialized():
        return [share]
    store = dist.distributed_c10d._get_default_store()
    if dist.get_rank() != 0:
        store.set(f"{key}/{dist.get_rank()}", json.dumps(share))
        return []
    others = range(1, dist.get_world_size())
    return [share, *(json.loads(store.get(f"{key}/{rank}")) for rank in others)]
