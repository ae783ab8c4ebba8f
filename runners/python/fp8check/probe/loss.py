"""Turns the losses of microbatches and ranks into one loss that no layout changes."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch.distributed.tensor import DTensor

from fp8check.probe.exchange import Exchange

_FP32_NOISE, _BF16_NOISE = 1e-6, 2e-2  # of a sum of gradients, relative to its norm


def scalar(value: torch.Tensor | float) -> float:
    """A DTensor's partial values are reduced, so every rank of its mesh must make this call."""
    if isinstance(value, DTensor):
        value = value.full_tensor()
    return float(value.detach()) if isinstance(value, torch.Tensor) else float(value)


class StepLoss:
    """Microbatches add up. Ranks are averaged, or pooled by token where tokens are counted.

    Where an adapter shows it one gradient, the loss is instead the one whose gradient that is.
    """

    def __init__(self, before_adding: Callable[[], None]) -> None:
        self._before_adding = before_adding
        self.clear()

    def add(
        self, loss: torch.Tensor, *, factor: float = 1.0, tokens: torch.Tensor | None = None
    ) -> None:
        self._before_adding()
        self._losses.append((loss.detach().clone(), factor))
        if tokens is not None:
            self._tokens.append(tokens.detach().clone())

    def add_gradient(self, corner: torch.Tensor) -> None:
        """What a backward pass gave to the elements that `final_gradient` will hold."""
        if self._losses:
            self._gradients.append(corner * self._losses[-1][1])

    def clear(self) -> None:
        # Kept as tensors until the step ends: reading one earlier would make the host wait for
        # the GPU, which can hide a missing wait in the trainer.
        self._losses: list[tuple[torch.Tensor, float]] = []
        self._tokens: list[torch.Tensor] = []
        self._gradients: list[torch.Tensor] = []
        self.witness = ""  # the name of the weight
        self.final_gradient: torch.Tensor | None = None

    def combine(self, exchange: Exchange) -> float | None:
        """Every rank calls this. Rank 0 gets the loss, unless no rank had one."""
        own = _Share(
            sum(scalar(loss) * factor for loss, factor in self._losses),
            sum(map(scalar, self._tokens)) if self._tokens else float(bool(self._losses)),
            self.witness,
            torch.stack(self._gradients).sum(0).tolist() if self._gradients else None,
            None if self.final_gradient is None else self.final_gradient.tolist(),
        )
        shares = [_Share(*share) for share in exchange.gather(own)]
        weights = math.fsum(share.weight for share in shares)
        if not weights:
            return None
        trained = _trained_loss([share for share in shares if share.weight])
        return sum(share.total for share in shares) / weights if trained is None else trained


class _Share(NamedTuple):
    total: float
    weight: float
    witness: str
    gradient: list[list[float]] | None
    final_gradient: list[list[float]] | None


def _trained_loss(shares: list[_Share]) -> float | None:
    """If the final gradient is the ranks' sum over a whole number, so is the loss."""
    holders = [share for share in shares if share.gradient is not None]
    finals = [share.final_gradient for share in shares if share.final_gradient is not None]
    if not holders or not finals or len({share.witness for share in shares}) > 1:
        return None
    for one, other in itertools.combinations(holders, 2):
        if one.total == other.total and one.gradient != other.gradient:
            return None  # each has a part of one loss's gradient, or a multiple of that part
    divisor = _divisor([np.array(share.gradient) for share in holders], np.array(finals[0]))
    if divisor is None:
        return None
    # A rank with a copy of the gradient, or with another shard, repeats a loss or adds its own.
    losses = [share.total for share in holders]
    return math.fsum([*losses, *{share.total for share in shares}.difference(losses)]) / divisor


def _divisor(parts: list[NDArray[np.float64]], final: NDArray[np.float64]) -> int | None:
    """None if more was done to the gradient, such as clipping it by hand."""
    rows, columns = (min(each.shape[axis] for each in (*parts, final)) for axis in (0, 1))
    total, final = np.sum([part[:rows, :columns] for part in parts], axis=0), final[:rows, :columns]
    if not (np.isfinite(total).all() and np.isfinite(final).all() and total.any() and final.any()):
        return None
    ratio = float((total * final).sum() / np.square(final).sum())
    noise = float(np.linalg.norm(total - ratio * final) / np.linalg.norm(total))
    is_whole = abs(ratio - round(ratio)) <= ratio * max(2 * noise, _FP32_NOISE)
    return round(ratio) if is_whole and noise < _BF16_NOISE and ratio > 0.5 else None
