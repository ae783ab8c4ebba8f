"""The FP8 weight operands that a step's GEMMs were given."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TypeVar, cast

import torch

from fp8check.copies import Copy, bring_to_host
from fp8check.probe.layout import Boxes, Piece, pieces
from fp8check.record import Scaling

UNKNOWN_WEIGHT = "an FP8 GEMM's weight was not recorded: it is no parameter that the probe follows"
_MOST_OPEN = 32  # each holds a copy of its weight

_Key = tuple[object, ...]
_Value = TypeVar("_Value")


@dataclass(frozen=True)
class Fp8Use:
    """One GEMM's weight, in the master's orientation, with scales as a [rows, columns] grid."""

    role: str
    boxes: Boxes
    codes: torch.Tensor
    scaling: Scaling
    may_be_recast: bool = False  # the weight is cast for each microbatch, with a scale that moves

    def pieces(self) -> Iterator[tuple[Piece, Scaling]]:
        row = 0
        for piece in pieces(self.codes, self.boxes):
            rows = math.prod(piece.data.shape[:-1])
            scaling = _scaling_of_rows(self.scaling, row, rows)
            if len(self.boxes) > 1:  # they were cast as one matrix, and so share their amaxes
                group = f"{self.boxes[0].name} at {list(self.boxes[0].origin)}"
                scaling = replace(scaling, group=group, fields={**scaling.fields, "group_row": row})
            yield piece, scaling
            row += rows

    def cloned(self) -> Fp8Use:
        own = self.scaling
        fields = {name: _cloned(value) for name, value in own.fields.items()}
        scaling = replace(
            own, scale=_cloned(own.scale), scale_inv=_cloned(own.scale_inv), fields=fields
        )
        return replace(self, codes=self.codes.clone(), scaling=scaling)

    def agrees_with(self, first: Fp8Use) -> torch.Tensor:
        """A bool on the device."""
        same_codes = _are_equal(self.codes.view(torch.uint8), first.codes.view(torch.uint8))
        same_scales = _are_equal(self._scales(), first._scales()).to(same_codes.device)
        return same_codes | ~same_scales if self.may_be_recast else same_codes & same_scales

    def _scales(self) -> torch.Tensor:
        scales = self.scaling.scale_inv if self.scaling.scale is None else self.scaling.scale
        assert scales is not None
        return scales.float()


class Fp8Uses:
    """Tells a step's first use of each weight, and the first that contradicts it."""

    def __init__(self) -> None:
        self._first: dict[_Key, Fp8Use] = {}
        self._disagreed: set[_Key] = set()
        self._open: list[tuple[_Key, Fp8Use, Copy]] = []  # with whether it agrees

    def news(self, use: Fp8Use) -> list[Fp8Use]:
        """The uses to record now. Later ones are compared in batches, for fewer waits on a GPU."""
        key = (use.role, *((box.name, box.origin) for box in use.boxes))
        if key not in self._first:
            self._first[key] = use.cloned()
            return [use]
        if key not in self._disagreed:
            self._open.append((key, use.cloned(), Copy(use.agrees_with(self._first[key]))))
        return self.contradictions() if len(self._open) == _MOST_OPEN else []

    def contradictions(self) -> list[Fp8Use]:
        """Among the uses that `news` has held back."""
        bring_to_host(agrees for *_, agrees in self._open)
        found = {key: use for key, use, agrees in reversed(self._open) if not agrees.values}
        self._disagreed |= found.keys()
        self._open = []
        return list(found.values())


def _are_equal(ours: torch.Tensor, theirs: torch.Tensor) -> torch.Tensor:
    if ours.shape != theirs.shape:
        return ours.new_zeros((), dtype=torch.bool)
    return (ours == theirs).all()


def _cloned(value: _Value) -> _Value:
    return cast(_Value, value.clone()) if isinstance(value, torch.Tensor) else value


def _scaling_of_rows(scaling: Scaling, first_row: int, rows: int) -> Scaling:
    if scaling.block is None:
        return scaling
    height = scaling.block[0]
    start = scaling.block_offset[0] + first_row
    tiles = slice(start // height, (start + rows - 1) // height + 1)
    return replace(
        scaling,
        scale=None if scaling.scale is None else scaling.scale[tiles],
        scale_inv=None if scaling.scale_inv is None else scaling.scale_inv[tiles],
        block_offset=(start % height, scaling.block_offset[1]),
    )
