"""Samples FP8 GEMMs, so that the harness can multiply their operands again."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch

if TYPE_CHECKING:
    from fp8check.probe.session import Probe

_SIDE = 8  # rows and columns of a sample


def spread(count: int, device: torch.device) -> torch.Tensor:
    """Indices of a sample: the first, the last, and some between."""
    taken = min(count, _SIDE)
    return torch.arange(taken, device=device) * (count - 1) // max(taken - 1, 1)


def corner(matrix: torch.Tensor) -> torch.Tensor:
    """A copy of the elements that a sample covers."""
    matrix = matrix.flatten(0, -2)
    rows, columns = (spread(count, matrix.device) for count in matrix.shape)
    return matrix[rows][:, columns]


@dataclass(frozen=True)
class Gemm:
    weight: str  # its name
    kind: str  # fprop, dgrad or wgrad


class GemmSamples:
    """Each layer's first GEMM of each kind, at each captured step."""

    def __init__(self, probe: Probe) -> None:
        self._probe = probe
        self._taken: set[tuple[int, Gemm]] = set()

    def wants(self, gemm: Gemm) -> bool:
        if self._probe.graphs.is_recording:  # for whichever steps replay it
            return True
        return self._probe.is_capturing and (self._probe.step, gemm) not in self._taken

    def add(self, gemm: Gemm, fields: Mapping[str, object]) -> None:
        """`fields` are those of a `gemm` line in docs/record.md."""
        self._probe.graphs.each_time(lambda: self._write(gemm, fields))

    def _write(self, gemm: Gemm, fields: Mapping[str, object]) -> None:
        if self.wants(gemm):
            self._taken.add((self._probe.step, gemm))
            with self._probe.working():
                self._probe.record.add("gemm", name=gemm.weight, gemm=gemm.kind, **fields)
