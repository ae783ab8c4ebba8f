"""The FP8 weight operands that a step's GEMMs were given."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch

from fp8check.probe.layout import Boxes, Piece, pieces
from fp8check.record import Scaling

UNKNOWN_WEIGHT = "an FP8 GEMM's weight was not recorded: it is no parameter that the probe follows"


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


class Fp8Uses:
    """Keeps a step's first use of each weight, to tell whether later microbatches agree."""

    def __init__(self) -> None:
        self._first: dict[tuple[object, ...], tuple[torch.Tensor, torch.Tensor]] = {}
        self._disagreed: set[tuple[object, ...]] = set()

    def is_news(self, use: Fp8Use) -> bool:
        """True for a first use, and for the first that contradicts it: the checks judge both."""
        key = (use.role, *((box.name, box.origin) for box in use.boxes))
        codes = use.codes.view(torch.uint8)
        scales = use.scaling.scale_inv if use.scaling.scale is None else use.scaling.scale
        assert scales is not None
        scales = scales.float()
        if key not in self._first:
            self._first[key] = (codes.clone(), scales.clone())
            return True
        first_codes, first_scales = self._first[key]
        same_scales = torch.equal(scales, first_scales)
        is_expected = torch.equal(codes, first_codes) if same_scales else use.may_be_recast
        if is_expected or key in self._disagreed:
            return False
        self._disagreed.add(key)
        return True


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
