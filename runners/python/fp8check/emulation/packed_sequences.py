"""Context parallelism's helpers for packed ("thd") sequences, whose `ends` are cumulative lengths.

Each of a rank's sequences is two halves: chunks r and 2 * size - 1 - r of the whole one. Softmax
statistics are [heads, tokens].
"""

from __future__ import annotations

import torch
from torch import Tensor

from fp8check.emulation.kernel import added_later, lacking, load

__all__ = [
    "thd_copy_valid_tokens_from_per_split_to_rank_local",
    "thd_cp_rank_order_to_sequence_order",
    "thd_get_partitioned_indices",
    "thd_grad_correction",
    "thd_out_correction",
    "thd_read_half_tensor",
    "thd_read_second_half_lse",
    "thd_second_half_lse_correction",
    "thd_sequence_order_to_cp_rank_order",
]


def places(lengths: Tensor) -> tuple[Tensor, Tensor]:
    """Each token's sequence, and its place in it."""
    lengths = lengths.long()
    sequence = torch.repeat_interleave(lengths)
    starts = lengths.cumsum(0) - lengths
    return sequence, torch.arange(len(sequence), device=lengths.device) - starts[sequence]


def place_in_whole(place: Tensor, length: Tensor | int, size: int, rank: int) -> Tensor:
    """Of a token at `place` among the `length` that this rank has of its sequence."""
    half = length // 2
    return place + half * torch.where(place < half, rank, 2 * (size - 1) - rank)


def _half(ends: Tensor, which: int) -> Tensor:
    halves = ends.diff() // 2
    sequence, place = places(halves)
    return ends[sequence] + which * halves[sequence] + place


def _token_axis(tensor: Tensor) -> int:
    return tensor.dim() - 3  # keys and values may be stacked


def _require_packed(lse_packed: bool) -> None:
    if not lse_packed:
        raise lacking("context parallelism over softmax statistics that are not packed")


def thd_read_half_tensor(tensor: Tensor, ends: Tensor, which: int) -> Tensor:
    axis, rows = _token_axis(tensor), _half(ends, which)
    half = torch.zeros_like(tensor.narrow(axis, 0, tensor.shape[axis] // 2)).contiguous()
    half.narrow(axis, 0, len(rows)).copy_(tensor.index_select(axis, rows))
    return half


def thd_read_second_half_lse(lse: Tensor, ends: Tensor, lse_packed: bool, tokens: int) -> Tensor:
    _require_packed(lse_packed)
    rows = _half(ends, 1)
    return torch.nn.functional.pad(lse[:, rows], (0, tokens - len(rows)))


def thd_second_half_lse_correction(
    lse: Tensor, step_lse: Tensor, ends: Tensor, lse_packed: bool
) -> None:
    _require_packed(lse_packed)
    rows = _half(ends, 1)
    lse[:, rows] = lse[:, rows].logaddexp(step_lse[:, : len(rows)])


@added_later("old_lse")
def thd_out_correction(
    out: Tensor,
    step_out: Tensor,
    old_lse: Tensor | None,
    lse: Tensor,
    step_lse: Tensor,
    ends: Tensor,
    only_second_half: bool,
    lse_packed: bool,
) -> None:
    """Adds a step's share. With `old_lse`, what `out` already holds is weighted anew."""
    _require_packed(lse_packed)
    rows = _half(ends, 1) if only_second_half else torch.arange(int(ends[-1]), device=out.device)

    def share(values: Tensor, own_lse: Tensor) -> Tensor:
        weighted = load(values) * (own_lse - lse[:, rows]).exp().t()[..., None]
        return weighted.masked_fill_(values == 0, 0)

    earlier = out[rows] if old_lse is None else share(out[rows], old_lse[:, rows])
    out[rows] = (earlier + share(step_out[: len(rows)], step_lse[:, : len(rows)])).to(out.dtype)


def thd_grad_correction(
    grad: Tensor, step_grad: Tensor, ends: Tensor, first_half: str, second_half: str
) -> None:
    """The step's gradient has both halves only if both are used."""
    grad, step_grad = (tensor.movedim(_token_axis(tensor), 0) for tensor in (grad, step_grad))
    has_both = {first_half, second_half} <= {"add", "copy"}
    for which, action in enumerate((first_half, second_half)):
        rows = _half(ends, which)
        step = step_grad[rows] if has_both else step_grad[: len(rows)]
        if action == "add":
            grad[rows] += step
        elif action != "none":
            grad[rows] = step if action == "copy" else 0


def thd_get_partitioned_indices(ends: Tensor, total_tokens: int, size: int, rank: int) -> Tensor:
    lengths = ends.diff() // size
    token = torch.arange(total_tokens // size, device=ends.device)
    sequence = torch.bucketize(token, ends[1:-1] // size, right=True)
    place = token - ends[sequence] // size
    return (ends[sequence] + place_in_whole(place, lengths[sequence], size, rank)).int()


def _rank_order(ends: Tensor, size: int, total_tokens: int) -> Tensor:
    shares = [thd_get_partitioned_indices(ends, total_tokens, size, rank) for rank in range(size)]
    return torch.cat(shares).long()


def thd_sequence_order_to_cp_rank_order(inp: Tensor, ends: Tensor, size: int, total: int) -> Tensor:
    return inp[_rank_order(ends, size, total)]


def thd_cp_rank_order_to_sequence_order(inp: Tensor, ends: Tensor, size: int, total: int) -> Tensor:
    return inp[_rank_order(ends, size, total).argsort()]


def thd_copy_valid_tokens_from_per_split_to_rank_local(
    out: Tensor, inp: Tensor, padded_ends: Tensor, ends: Tensor
) -> None:
    sequence, place = places(ends.diff())
    rows = padded_ends[sequence] + place
    out[rows] = inp[rows]
