"""What is recorded of a large matrix: eight windows along its diagonal, and a summary of the rest.

The windows depend only on the global shape, so all layouts record the same elements. Stacked, they
form a small tensor, which the harness checks like any other.
"""

from __future__ import annotations

import hashlib
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

import torch

from fp8check.copies import Copy
from fp8check.placement import Placement
from fp8check.probe.layout import Piece
from fp8check.record import Scaling

_WINDOWS = 8  # so that each shard of up to eight has one
_SIDE = 128  # the largest tile of any recipe
_CHUNK = 1 << 24  # elements, which bounds the memory of a summary
_INTEGERS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


@dataclass(frozen=True)
class Part:
    """What one `tensor` line holds."""

    place: Placement
    data: Copy
    scaling: Scaling | None = None
    fields: Mapping[str, object] = field(default_factory=dict)


def parts(piece: Piece, scaling: Scaling | None, whole_up_to: float) -> Iterator[Part]:
    place = piece.place
    if len(place.shape) != 2 or math.prod(place.shape) <= max(whole_up_to, _WINDOWS * _SIDE**2):
        yield Part(place, Copy(piece.data), scaling)
        return
    height, width = sides = [min(extent, _SIDE) for extent in place.shape]
    stacked = Placement(place.name, (_WINDOWS * height, width))
    whole = _summary(piece, is_cast=scaling is not None)
    yield Part(stacked, Copy(piece.data.new_empty(0)), fields={"whole": whole})
    yield from _windows(piece, scaling, sides, stacked)


def _windows(
    piece: Piece, scaling: Scaling | None, sides: list[int], stacked: Placement
) -> Iterator[Part]:
    place, height = piece.place, sides[0]
    for window in range(_WINDOWS):
        corner = [
            min(window * extent // _WINDOWS // _SIDE * _SIDE, extent - side)
            for extent, side in zip(place.shape, sides, strict=True)
        ]
        bounds = zip(corner, sides, place.origin, place.size, strict=True)
        # In the piece's box.
        rows, columns = (
            range(max(start - origin, 0), min(start + side - origin, size))
            for start, side, origin, size in bounds
        )
        if not (rows and columns):
            continue
        row, column = (
            place.origin[0] + rows[0] - corner[0],
            place.origin[1] + columns[0] - corner[1],
        )
        data, flat_offset = _elements(piece, rows, columns)
        size = (len(rows), len(columns))
        box = replace(stacked, offset=(window * height + row, column), size=size)
        scales = scaling and _scaling_of(scaling, (rows, columns), place, height)
        yield Part(replace(box, flat_offset=flat_offset), Copy(data), scales)


def _elements(piece: Piece, rows: range, columns: range) -> tuple[torch.Tensor, int | None]:
    """Of a flat fragment, those that it has are a flat fragment of the window."""
    start = piece.place.flat_offset
    if start is None:
        return piece.data[rows.start : rows.stop, columns.start : columns.stop], None
    down, across = (torch.arange(each.start, each.stop, device="cpu") for each in (rows, columns))
    within = (down[:, None] * piece.place.size[1] + across).flatten() - start
    held = within[(within >= 0) & (within < piece.data.numel())]
    return piece.data[held.to(piece.data.device)], int((within < 0).sum())


def _scaling_of(scaling: Scaling, spans: tuple[range, range], box: Placement, rows: int) -> Scaling:
    fields = {name: value for name, value in scaling.fields.items() if name != "group_row"}
    is_cut = scaling.block is None or "tensor_scale" in fields or rows % (scaling.block[0] or 1) > 0
    tiles, insets = [], []
    block = scaling.block or (0, 0)
    for span, size, tile, inset in zip(spans, box.size, block, scaling.block_offset, strict=True):
        start, stop = span.start + inset, span.stop + inset
        tiles.append(slice(start // tile, (stop - 1) // tile + 1) if tile else slice(None))
        insets.append(start % tile if tile else 0)
        is_cut |= (
            not 0 < tile <= _SIDE or start % tile > 0 or (stop % tile > 0 and span.stop < size)
        )

    def of_tiles(grid: torch.Tensor | None) -> torch.Tensor | None:
        return grid if grid is None or scaling.block is None else grid[tuple(tiles)]

    return replace(
        scaling,
        scale=of_tiles(scaling.scale),
        scale_inv=of_tiles(scaling.scale_inv),
        block_offset=(insets[0], insets[1]),
        fields=fields | {"cut_tiles": is_cut},
    )


def _summary(piece: Piece, *, is_cast: bool) -> Copy:
    """Taken on the device. The digest is of the sums of the bits, along rows and down columns."""
    place, count = piece.place, piece.data.numel()
    sums, norms = [], []
    for chunk in piece.data.reshape(-1).split(_CHUNK):
        bits = chunk.view(_INTEGERS[chunk.element_size()])
        table = torch.nn.functional.pad(bits, (0, -len(bits) % 1024)).view(-1, 1024).long()
        sums += [table.sum(0), table.sum(1)]
        if not is_cast:
            values = chunk.double()
            norms.append(torch.stack([values.abs().max(), values.dot(values)]))

    def read(numbers: torch.Tensor) -> dict[str, object]:
        bit_sums, pairs = numbers.tensor_split([len(numbers) - 2 * len(norms)])
        summary: dict[str, object] = {
            "shape": place.shape,
            "piece": f"{place.origin} {place.size} {place.flat_offset or 0} {count}",
            "count": count,
            "digest": hashlib.blake2b(bit_sums.numpy().tobytes(), digest_size=8).hexdigest(),
        }
        if norms:
            largest, squares = pairs.view(torch.float64).view(-1, 2).T
            summary |= {"largest": largest.max(), "squares": squares.sum()}
        return summary

    return Copy(torch.cat([*sums, *(pair.view(torch.int64) for pair in norms)]), read)
