"""Rotary position embeddings. Angles are [positions, 1, 1, width], and may cover part of a head."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from fp8check.emulation.kernel import added_later, load
from fp8check.emulation.packed_sequences import place_in_whole

__all__ = [
    "fused_qkv_rope_backward",
    "fused_qkv_rope_forward",
    "fused_rope_backward",
    "fused_rope_forward",
]


def _positions(
    tensor: Tensor, starts: Tensor | None, format_: Any, ends: Tensor | None, size: int, rank: int
) -> Tensor:
    """Shaped like the tensor's axes before its heads, or broadcast to them."""
    length: Tensor | int
    if ends is not None and format_.name == "NVTE_THD":
        token, ends = torch.arange(len(tensor), device=tensor.device), ends // size
        sequence = torch.bucketize(token, ends[1:-1], right=True)
        length = ends.diff()[sequence]
        place = torch.minimum(token - ends[sequence], length - 1)  # padding may follow the last
    else:
        place, sequence = (torch.arange(count, device=tensor.device) for count in tensor.shape[:2])
        place = place[:, None]
        if format_.name == "NVTE_BSHD":
            place, sequence = sequence, place
        length = place.numel()
    position = place_in_whole(place, length, size, rank) if size > 1 else place
    return position if starts is None else position + starts[sequence]


def _quarter_turn(x: Tensor, interleaved: bool) -> Tensor:
    if interleaved:
        return torch.stack([-x[..., 1::2], x[..., 0::2]], -1).flatten(-2)
    first, second = x.chunk(2, -1)
    return torch.cat([-second, first], -1)


def _rotate(
    tensor: Tensor, freqs: Tensor, positions: Tensor, interleaved: bool, is_backward: bool
) -> Tensor:
    angles = load(freqs)[:, 0][positions]
    x, rest = load(tensor).tensor_split([angles.shape[-1]], -1)
    if is_backward:
        turned = x * angles.cos() - _quarter_turn(x * angles.sin(), interleaved)
    else:
        turned = x * angles.cos() + _quarter_turn(x, interleaved) * angles.sin()
    return torch.cat([turned, rest], -1).to(tensor.dtype).contiguous()


def fused_rope_forward(
    input: Tensor,
    freqs: Tensor,
    starts: Tensor | None,
    format_: Any,
    interleaved: bool,
    ends: Tensor | None,
    cp_size: int,
    cp_rank: int,
) -> Tensor:
    positions = _positions(input, starts, format_, ends, cp_size, cp_rank)
    return _rotate(input, freqs, positions, interleaved, False)


@added_later("starts")
def fused_rope_backward(
    grad: Tensor,
    freqs: Tensor,
    starts: Tensor | None,
    format_: Any,
    interleaved: bool,
    ends: Tensor | None,
    cp_size: int,
    cp_rank: int,
) -> Tensor:
    positions = _positions(grad, starts, format_, ends, cp_size, cp_rank)
    return _rotate(grad, freqs, positions, interleaved, True)


def fused_qkv_rope_forward(
    qkv: Tensor,
    q_freqs: Tensor,
    k_freqs: Tensor,
    starts: Tensor | None,
    widths: Sequence[int],
    format_: Any,
    interleaved: bool,
    cp_size: int,
    cp_rank: int,
) -> tuple[Tensor, Tensor, Tensor]:
    """Each group of heads holds its queries, its key and its value, side by side."""
    positions = _positions(qkv, starts, format_, None, cp_size, cp_rank)
    q, k, v = qkv.split(list(widths), -1)
    q = _rotate(q.reshape(*q.shape[:2], -1, widths[1]), q_freqs, positions, interleaved, False)
    return q, _rotate(k, k_freqs, positions, interleaved, False), v.contiguous()


def fused_qkv_rope_backward(
    dq: Tensor,
    dk: Tensor,
    dv: Tensor,
    q_freqs: Tensor,
    k_freqs: Tensor,
    widths: Sequence[int],
    format_: Any,
    interleaved: bool,
    cp_size: int,
    cp_rank: int,
) -> Tensor:
    positions = _positions(dq, None, format_, None, cp_size, cp_rank)
    dq = _rotate(dq, q_freqs, positions, interleaved, True).reshape(*dk.shape[:3], widths[0])
    return torch.cat([dq, _rotate(dk, k_freqs, positions, interleaved, True), dv], -1)
