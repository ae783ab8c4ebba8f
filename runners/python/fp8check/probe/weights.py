"""Seeded weights: a function of a seed, a name, a global position and what the parameter means.

Goldens rest on these values, so they are built from integers and IEEE's basic operations alone.
"""

from __future__ import annotations

import hashlib
import math
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from fp8check.placement import Placement
from fp8check.probe.layout import Piece

SEEDING_VERSION = 2  # rises with any change to the values, which makes goldens stale

Floats = NDArray[np.float64]
Indices = tuple[NDArray[np.intp], ...]

_BF16_DIGITS = 8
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
    data = _floats(values)
    others = data[data != 0]
    if others.size == 0 or not np.isfinite(others).all():
        return None
    # One value, or a few frozen ones, could be anything. Only a bias is known to be drawn.
    is_drawn_bias = "bias" in place.name.rpartition(".")[2] and np.abs(others).max() < 1
    if others.min() == others.max() and not (data.size == 1 and is_drawn_bias):
        return None
    if frozen and not (is_drawn_bias or _is_noise(data)):
        return None
    sign = int(others.min() > 0) - int(others.max() < 0)
    if math.prod(place.shape) < _ENOUGH_FOR_SIGN:  # positive suits both chance and intent
        sign = -1 if others.size >= 6 and others.max() <= -1 else 1
    elif others.size < _ENOUGH_FOR_SIGN:
        sign = 0
    if data.size >= _ENOUGH_FOR_PATTERN and others.size < 0.75 * data.size:
        return Meaning(sign, is_sparse=True)
    if data.ndim != 2 or data.shape[1] < 4:
        return Meaning(sign)
    first = 0 if data.shape == place.shape else place.origin[0]
    return Meaning(sign, zero_rows=tuple(first + np.flatnonzero(~data.any(axis=1))))


def seed(piece: Piece, meaning: Meaning, number: int, std: float) -> None:
    """Overwrites the piece with values that bf16 holds exactly."""
    place, stream = piece.place, f"weights/{number}/{piece.place.name}"
    at = _indices(place, piece.data.numel())
    noise = _uniform(stream, _flat(at, place.shape))
    if len(place.shape) < 2:
        values = meaning.sign * (0.25 + noise / 2) if meaning.sign else _centred(noise) * std
    else:
        values = meaning.sign * (0.5 + noise) if meaning.sign else _centred(noise)
        values = values * std * _tile_sizes(stream, at, place.shape)
    if meaning.is_sparse:
        values[_floats(piece.data).reshape(-1) == 0] = 0
    if meaning.zero_rows:
        values[np.isin(at[0], meaning.zero_rows)] = 0
    mantissa, exponent = np.frexp(values)
    _store(piece, np.ldexp(np.rint(np.ldexp(mantissa, _BF16_DIGITS)), exponent - _BF16_DIGITS))


def perturb(piece: Piece, number: int) -> None:
    """Moves each value that is not zero up or down by one bf16 ulp."""
    values, place = _floats(piece.data).reshape(-1), piece.place
    positions = _flat(_indices(place, values.size), place.shape)
    upwards = _uniform(f"perturb/{number}/{place.name}", positions) < 0.5
    ulp = np.ldexp(np.where(upwards, 1.0, -1.0), np.frexp(values)[1] - _BF16_DIGITS)
    _store(piece, np.where(values == 0, values, values + ulp))


def _is_noise(data: Floats) -> bool:
    """Whether neighbours along each axis are unrelated, unlike those of a table."""
    if data.size < _ENOUGH_FOR_PATTERN:
        return False
    limit = max(0.2, 6 / math.sqrt(data.size)) * np.square(data).sum()
    along = (np.moveaxis(data, axis, 0) for axis in range(data.ndim))
    return all(abs((rows[1:] * rows[:-1]).sum()) < limit for rows in along)


def _tile_sizes(stream: str, at: Indices, shape: tuple[int, ...]) -> Floats:
    """Factors with a mean square of 1. They give tiles, rows and shards different maxima."""
    rows, columns = math.prod(shape[:-1]), shape[-1]
    row, column = _flat(at[:-1], shape[:-1]), at[-1]
    sizes = np.ones(row.size)
    for height, width, spread in _TILES:
        tile_row, tile_column = row // (height or rows), column // (width or columns)
        if rows > (height or rows) or columns > (width or columns):
            noise = _uniform(f"{stream}/{height}x{width}", tile_row * columns + tile_column)
            sizes *= (1 + spread * (2 * noise - 1)) / math.sqrt(1 + spread * spread / 3)
    return sizes


def _centred(noise: Floats) -> Floats:
    """With a mean of 0 and a variance of 1."""
    return (2 * noise - 1) * math.sqrt(3)


def _uniform(stream: str, positions: NDArray[np.intp]) -> Floats:
    """SplitMix64, read at `positions`: multiples of 2^-24 in [0, 1)."""
    start = np.uint64(int.from_bytes(hashlib.sha256(stream.encode()).digest()[:8], "little"))
    bits = start + (positions.astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.ldexp((bits >> np.uint64(40)).astype(np.float64), -24)


def _indices(place: Placement, count: int) -> Indices:
    """For each axis, the index in the global tensor of each of a piece's `count` elements."""
    if not place.shape:
        return ()
    in_box = np.unravel_index(np.arange(count) + (place.flat_offset or 0), place.size)
    return tuple(index + start for index, start in zip(in_box, place.origin, strict=True))


def _flat(at: Indices, shape: tuple[int, ...]) -> NDArray[np.intp]:
    return np.ravel_multi_index(at, shape) if shape else np.zeros(1, np.intp)


def _floats(tensor: torch.Tensor) -> Floats:
    return tensor.to("cpu", torch.float64).numpy()


def _store(piece: Piece, values: Floats) -> None:
    piece.data.copy_(torch.from_numpy(values).view(piece.data.shape))
