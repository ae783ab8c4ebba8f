"""Initial weights that depend on a seed, a name and a global position, and on nothing else."""

from __future__ import annotations

import hashlib
import math

import numpy as np
import torch
from numpy.typing import NDArray

from fp8check.placement import Placement
from fp8check.probe.layout import Piece
from fp8check.probe.settings import Settings

Floats = NDArray[np.float64]

_BF16_DIGITS = 8


def initialize(piece: Piece, settings: Settings) -> None:
    """Overwrites the piece as `weights` and `perturb` ask."""
    if settings.weights == "keep" and not settings.perturb:
        return
    values: Floats = piece.data.to("cpu", torch.float64).reshape(-1).numpy()
    if settings.weights == "seeded":
        values = _seeded(piece.place, values, settings)
    if settings.perturb:
        values = _perturbed(piece.place, values, settings.perturb)
    piece.data.copy_(torch.from_numpy(values).view(piece.data.shape))


def uniform(stream: str, positions: NDArray[np.uint64]) -> Floats:
    """SplitMix64, read at `positions`: multiples of 2^-24 in [0, 1)."""
    start = np.uint64(int.from_bytes(hashlib.sha256(stream.encode()).digest()[:8], "little"))
    bits = start + (positions + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.ldexp((bits >> np.uint64(40)).astype(np.float64), -24)


def _seeded(place: Placement, current: Floats, settings: Settings) -> Floats:
    """Uniform noise that bf16 holds exactly. It is centred on 1 for a norm's gain, else on 0."""
    noise = uniform(f"weights/{settings.seed}/{place.name}", _positions(place, current.size))
    # A gain is known by its value; the margin lets a gain that was seeded before count as one.
    is_gain = len(place.shape) <= 1 and bool(np.all(np.abs(current - 1) < 0.25))
    values = float(is_gain) + (2 * noise - 1) * (settings.weight_std * math.sqrt(3))
    mantissa, exponent = np.frexp(values)
    rounded: Floats = np.ldexp(np.rint(np.ldexp(mantissa, _BF16_DIGITS)), exponent - _BF16_DIGITS)
    return rounded


def _perturbed(place: Placement, values: Floats, seed: int) -> Floats:
    """Each value that is not zero, moved up or down by one bf16 ulp."""
    upwards = uniform(f"perturb/{seed}/{place.name}", _positions(place, values.size)) < 0.5
    ulp = np.ldexp(np.where(upwards, 1.0, -1.0), np.frexp(values)[1] - _BF16_DIGITS)
    return np.where(values == 0, values, values + ulp)


def _positions(place: Placement, count: int) -> NDArray[np.uint64]:
    """The row-major index in the global tensor of each of a piece's `count` elements."""
    if not place.shape:
        return np.zeros(1, np.uint64)
    in_box = np.unravel_index(np.arange(count) + (place.flat_offset or 0), place.size)
    in_tensor = tuple(index + start for index, start in zip(in_box, place.origin, strict=True))
    return np.ravel_multi_index(in_tensor, place.shape).astype(np.uint64)
