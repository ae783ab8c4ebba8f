"""Knows loaded weights by their values, however they found their way into a parameter."""

from __future__ import annotations

import functools
import json
import math
import os
import socket
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from fp8check.probe.layout import Piece, locate

_SAMPLE_SIZE = 256  # a sixteenth of a tensor misses them all once in ten million times

Sample = NDArray[np.float64]  # NaN where the piece does not reach
Samples = Mapping[tuple[int, ...], Sequence[Sample]]  # by the global tensor's shape


class Loads:
    """Samples are shared through `folder`, since one rank may load and then broadcast."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    @property
    def has_any(self) -> bool:
        return self._folder.exists()

    def remember(self, pieces: Iterable[Piece]) -> None:
        lines = [json.dumps([piece.place.shape, sample(piece).tolist()]) + "\n" for piece in pieces]
        if lines:
            self._folder.mkdir(exist_ok=True)
            with (self._folder / f"{socket.gethostname()}-{os.getpid()}").open("a") as file:
                file.writelines(lines)

    def read(self) -> Samples:
        samples = defaultdict(list)
        for file in self._folder.glob("*"):
            for line in file.read_text().split("\n")[:-1]:  # another rank may be writing the last
                shape, values = json.loads(line)
                samples[tuple(shape)].append(np.array(values))
        return samples


def is_among(piece: Piece, samples: Samples) -> bool:
    """Allows for rounding to 16 bits on the way."""
    candidates = samples.get(tuple(piece.place.shape), ())
    ours = sample(piece) if candidates else np.empty(0)
    for theirs in candidates:
        both = ~(np.isnan(ours) | np.isnan(theirs))
        if both.any() and np.allclose(ours[both], theirs[both], rtol=2**-7, atol=2**-24):
            return True
    return False


def sample(piece: Piece) -> Sample:
    positions = _positions(math.prod(piece.place.shape))
    held, within = locate(piece, positions)
    values = np.full(positions.size, np.nan)
    data = torch.atleast_1d(piece.data)
    index = tuple(torch.from_numpy(axis.copy()) for axis in np.unravel_index(within, data.shape))
    values[held] = data[index].to("cpu", torch.float64).numpy()
    return values


@functools.cache
def _positions(count: int) -> NDArray[np.intp]:
    """Scattered, so that no way of sharding lines up with them."""
    if count <= _SAMPLE_SIZE:
        return np.arange(count)
    return np.random.default_rng(0).integers(count, size=_SAMPLE_SIZE)
