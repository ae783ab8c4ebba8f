"""Cross-entropy over logits [batch, sequence, vocabulary], whose vocabulary a group may share."""

from __future__ import annotations

from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from fp8check.emulation.kernel import as_matrix, load, store

__all__ = ["cross_entropy_backward", "cross_entropy_forward"]


def _is_target(logits: Tensor, target: Tensor, rank: int) -> Tensor:
    width = logits.shape[1]
    return torch.arange(rank * width, (rank + 1) * width, device=logits.device) == target[:, None]


def _of_every_rank(local: Tensor, group: Any, size: int) -> Tensor:
    parts = [torch.empty_like(local) if size > 1 else local for _ in range(size)]
    if size > 1:
        dist.all_gather(parts, local, group)
    return torch.stack(parts)


def cross_entropy_forward(
    input: Tensor,
    target: Tensor,
    smoothing: float,
    reduce_loss: bool,
    group: Any,
    ignored: int,
    *newer: bool,
) -> tuple[Any, ...]:
    """Newer releases add whether backward may overwrite the input, then whether to find the argmax.

    Older ones write the gradient over the input at once, and average over ignored tokens too.
    """
    rank, size = (0, 1) if group is None else (dist.get_rank(group), dist.get_world_size(group))
    logits, labels = as_matrix(load(input)), target.flatten()
    largest, column = logits.max(1)
    at_target = torch.where(_is_target(logits, labels, rank), logits, 0).sum(1)
    local = [logits.logsumexp(1), at_target, logits.mean(1), largest, column.to(logits.dtype)]
    sums, at_targets, means, largests, columns = _of_every_rank(
        torch.stack(local), group, size
    ).unbind(1)
    log_sum = sums.logsumexp(0)
    loss = log_sum - (1 - smoothing) * at_targets.sum(0)
    if smoothing:
        loss -= smoothing * means.mean(0)
    loss = loss.masked_fill(labels == ignored, 0).view(input.shape[:2])
    count = (labels != ignored).sum().clamp(min=1).view(1) if newer else loss.numel()
    if reduce_loss:
        loss = loss.sum() / count
    if not newer:
        settings = (smoothing, reduce_loss, rank, size, ignored)
        return loss, _backward(input, log_sum, labels, count, loss.new_ones(1), *settings)
    saved = input if newer[0] else input.clone(memory_format=torch.contiguous_format)
    results = (loss, saved, log_sum, target, count if reduce_loss else None, rank, size)
    if len(newer) == 1:
        return results
    owner = largests.argmax(0, keepdim=True)
    argmax = (columns.gather(0, owner).long() + owner * logits.shape[1]).view(input.shape[:2])
    return (*results, argmax if newer[1] else None)


def cross_entropy_backward(saved: Tensor, *args: Any) -> Tensor:
    if len(args) > 2:
        return _backward(saved, *args)
    return store(saved, as_matrix(load(saved)) * load(args[0]).reshape(-1, 1))


def _backward(
    saved: Tensor,
    log_sum: Tensor,
    target: Tensor,
    count: Any,
    grad_output: Tensor,
    smoothing: float,
    reduce_loss: bool,
    rank: int,
    size: int,
    ignored: int,
) -> Tensor:
    logits, labels = as_matrix(load(saved)), target.flatten()
    grad = (logits - log_sum[:, None]).exp() - smoothing / (logits.shape[1] * size)
    grad -= (1 - smoothing) * _is_target(logits, labels, rank).to(grad.dtype)
    grad *= load(grad_output).reshape(-1, 1) / (count if reduce_loss else 1)
    return store(saved, grad.masked_fill_(labels[:, None] == ignored, 0))
