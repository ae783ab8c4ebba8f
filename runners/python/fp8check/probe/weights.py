"""Seeded weights: a function of a seed, a name, a global position and what the parameter means.

Goldens rest on these values, so they are built from integers and IEEE's basic operations alone.
"""

from __future__ import annotations

import hashlib
import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch.nn.functional import pad

from fp8check.placement import Placement
from fp8check.probe.layout import Piece

SEEDING_VERSION = 2  # rises with any change to the values, which makes goldens stale

Indices = tuple[torch.Tensor, ...]

_BELOW_BF16 = 45  # bits of a float64's mantissa
_EXPONENT = 0x7FF << 52
_LEAST_MOVED = 2.0**-16
_FEW = 1 << 18  # elements, up to which the host is quicker than a GPU's many small kernels
_CHUNK = 1 << 23
_ENOUGH_FOR_SIGN = 20  # so many random values share one sign twice in a million draws
_ENOUGH_FOR_PATTERN = 64
# Each tile of a matrix has its own size: (rows, columns, spread), where 0 is the whole extent.
_TILES = ((128, 128, 0.75), (16, 16, 0.6), (1, 0, 0.4), (0, 1, 0.4))


@dataclass(frozen=True)
class Meaning:
    """What seeding keeps of a parameter that was drawn at random."""

    sign: int = 0  # of all values, or 0 for either
    is_sparse: bool = False  # its zeros are a mask
    zero_rows: tuple[int, ...] = ()  # such as a padding token's, by global index


def meaning_of(values: torch.Tensor, place: Placement, *, frozen: bool) -> Meaning | None:
    """None for a parameter that is to stay: zeros, constants and frozen tables.

    `values` are the trainer's own: the whole tensor, or the part that starts at `place`. No answer
    may depend on the luck of a draw, or two layouts would get different weights.
    """
    data = _at_hand(values)
    others = data[data != 0]
    if len(others) == 0 or not others.isfinite().all():
        return None
    least, most = map(float, others.aminmax())
    # One value, or a few frozen ones, could be anything. Only a bias is known to be drawn.
    is_drawn_bias = "bias" in place.name.rpartition(".")[2] and max(-least, most) < 1
    if least == most and not (data.numel() == 1 and is_drawn_bias):
        return None
    if frozen and not (is_drawn_bias or _is_noise(data.double())):
        return None
    sign = int(least > 0) - int(most < 0)
    if math.prod(place.shape) < _ENOUGH_FOR_SIGN:  # positive suits both chance and intent
        sign = -1 if len(others) >= 6 and most <= -1 else 1
    elif len(others) < _ENOUGH_FOR_SIGN:
        sign = 0
    if data.numel() >= _ENOUGH_FOR_PATTERN and len(others) < 0.75 * data.numel():
        return Meaning(sign, is_sparse=True)
    if data.ndim != 2 or data.shape[1] < 4:
        return Meaning(sign)
    first = 0 if data.shape == place.shape else place.origin[0]
    return Meaning(sign, zero_rows=tuple((first + (~data.any(1)).nonzero()[:, 0]).tolist()))


def seed(piece: Piece, meaning: Meaning, number: int, std: float) -> None:
    """Overwrites the piece with values that bf16 holds exactly."""
    shape, stream = piece.place.shape, f"weights/{number}/{piece.place.name}"

    def seeded(own: torch.Tensor, at: Indices) -> torch.Tensor:
        noise = _uniform(stream, _flat(at, shape))
        if len(shape) < 2:
            values = meaning.sign * (0.25 + noise / 2) if meaning.sign else _centred(noise) * std
        else:
            values = meaning.sign * (0.5 + noise) if meaning.sign else _centred(noise)
            values = values * std * _tile_sizes(stream, at, shape)
        if meaning.is_sparse:
            values[own == 0] = 0
        if meaning.zero_rows:
            values.masked_fill_(torch.isin(at[0], at[0].new_tensor(meaning.zero_rows)), 0)
        bits = values.view(torch.int64)  # to the nearest, and ties to even
        bits = bits + ((1 << (_BELOW_BF16 - 1)) - 1) + ((bits >> _BELOW_BF16) & 1)
        return (bits & -(1 << _BELOW_BF16)).view(torch.float64)

    _rewrite(piece, seeded)


def perturb(piece: Piece, number: int) -> None:
    """Moves each value up or down by one bf16 ulp, unless an fp16 copy could not follow."""
    place = piece.place

    def moved(own: torch.Tensor, at: Indices) -> torch.Tensor:
        upwards = _uniform(f"perturb/{number}/{place.name}", _flat(at, place.shape)) < 0.5
        values = own.double()
        ulp = (values.view(torch.int64) & _EXPONENT).view(torch.float64) * 2.0 ** (_BELOW_BF16 - 52)
        steps = torch.where(upwards, ulp, -ulp)
        return torch.where(values.abs() <= _LEAST_MOVED, values, values + steps)

    _rewrite(piece, moved)


def _rewrite(piece: Piece, values_of: Callable[[torch.Tensor, Indices], torch.Tensor]) -> None:
    """`values_of` gets some rows of the box, and each axis's global indices, to broadcast."""
    place, flat = piece.place, _at_hand(piece.data).reshape(-1)
    size, origin = place.size or (1,), place.origin or (0,)
    width = math.prod(size[1:])
    first_row, before = divmod(place.flat_offset or 0, width)
    is_ragged = before or len(flat) % width
    rows = pad(flat, (before, -(before + len(flat)) % width)) if is_ragged else flat
    parts = []
    for own in rows.view(-1, *size[1:]).split(max(_CHUNK // width, 1)):
        starts = (origin[0] + first_row, *origin[1:])
        at = tuple(
            torch.arange(start, start + extent, device=own.device).view(-1, *[1] * later)
            for start, extent, later in zip(starts, own.shape, range(own.ndim)[::-1], strict=True)
        )
        parts.append(values_of(own, at).to(own.dtype))
        first_row += len(own)
    piece.data.copy_(torch.cat(parts).view(-1)[before:][: len(flat)].view(piece.data.shape))


def _is_noise(data: torch.Tensor) -> bool:
    """Whether neighbours along each axis are unrelated, unlike those of a table."""
    if data.numel() < _ENOUGH_FOR_PATTERN:
        return False
    limit = max(0.2, 6 / math.sqrt(data.numel())) * data.square().sum()
    along = (data.movedim(axis, 0) for axis in range(data.ndim))
    return all(abs((rows[1:] * rows[:-1]).sum()) < limit for rows in along)


def _tile_sizes(stream: str, at: Indices, shape: tuple[int, ...]) -> torch.Tensor:
    """Factors with a mean square of 1. They give tiles, rows and shards different maxima."""
    rows, columns = math.prod(shape[:-1]), shape[-1]
    row, column = _flat(at[:-1], shape[:-1]), at[-1]
    sizes = torch.ones(1, dtype=torch.float64, device=row.device)
    for height, width, spread in _TILES:
        if rows > (height or rows) or columns > (width or columns):
            down, across = (
                torch.arange(math.ceil(extent / (side or extent)), device=row.device)
                for extent, side in ((rows, height), (columns, width))
            )
            noise = _uniform(f"{stream}/{height}x{width}", down[:, None] * columns + across)
            # A GPU would divide by a plain number through its reciprocal.
            root = noise.new_full((1,), math.sqrt(1 + spread * spread / 3))
            grid = (1 + spread * (2 * noise - 1)) / root
            sizes = sizes * grid[row // height if height else 0, column // width if width else 0]
    return sizes


def _centred(noise: torch.Tensor) -> torch.Tensor:
    """With a mean of 0 and a variance of 1."""
    return (2 * noise - 1) * math.sqrt(3)


def _uniform(stream: str, positions: torch.Tensor) -> torch.Tensor:
    """SplitMix64, read at `positions`: multiples of 2^-24 in [0, 1). Products wrap around."""
    start = int.from_bytes(hashlib.sha256(stream.encode()).digest()[:8], "little", signed=True)
    bits = (positions + 1) * (0x9E3779B97F4A7C15 - 2**64) + start
    bits = (bits ^ _top(bits, 34)) * (0xBF58476D1CE4E5B9 - 2**64)
    bits = (bits ^ _top(bits, 37)) * (0x94D049BB133111EB - 2**64)
    return _top(bits, 24).double() * 2.0**-24


def _top(bits: torch.Tensor, count: int) -> torch.Tensor:
    return (bits >> (64 - count)) & ((1 << count) - 1)


def _flat(at: Indices, shape: tuple[int, ...]) -> torch.Tensor:
    flat = at[0]
    for index, extent in zip(at[1:], shape[1:], strict=True):
        flat = flat * extent + index
    return flat


def _at_hand(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.cpu() if tensor.numel() <= _FEW else tensor
