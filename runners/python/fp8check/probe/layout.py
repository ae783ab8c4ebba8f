"""Cuts a rank's tensors into pieces with global names and offsets."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from numpy.typing import NDArray
from torch.distributed._functional_collectives import AsyncCollectiveTensor
from torch.distributed.tensor import DTensor
from torch.distributed.tensor._utils import compute_local_shape_and_global_offset
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

from fp8check.errors import ProbeError
from fp8check.placement import Placement

# The boxes of a local tensor, stacked along its first dimension. There are several where parts
# that are sharded separately were fused, like the gate and the up projection of a SwiGLU.
Boxes = Sequence[Placement]

# Given a parameter and its local name, says where it lies. None leaves it to the probe.
LayoutRule = Callable[[str, torch.Tensor], "Placement | Boxes | None"]


@dataclass(frozen=True)
class Piece:
    place: Placement
    data: torch.Tensor  # a view of the trainer's memory


def local_tensor(tensor: torch.Tensor) -> torch.Tensor:
    """This rank's part of `tensor`, outside autograd, and without wrappers that only carry it."""
    if isinstance(tensor, DTensor):
        return local_tensor(tensor._local_tensor)
    if isinstance(tensor, AsyncCollectiveTensor):
        return local_tensor(tensor.wait())
    if is_traceable_wrapper_subclass(tensor):
        for name in tensor.__tensor_flatten__()[0]:
            inner = getattr(tensor, name)
            if (inner.shape, inner.dtype) == (tensor.shape, tensor.dtype):
                return local_tensor(inner)
    return tensor.detach()


def default_boxes(name: str, tensor: torch.Tensor) -> Boxes:
    """A DTensor lies where its placements say. Any other tensor is taken to be whole."""
    shape = tuple(tensor.shape)
    if not isinstance(tensor, DTensor):
        return [Placement(name, shape, size=shape)]
    size, offset = compute_local_shape_and_global_offset(
        tensor.shape, tensor.device_mesh, tensor.placements
    )
    return [Placement(name, shape, offset, size)]


def boxes_by_rule(rule: LayoutRule | None, name: str, tensor: torch.Tensor) -> Boxes:
    placed = rule(name, tensor) if rule else None
    if placed is None:
        return default_boxes(name, tensor)
    if isinstance(placed, Placement):
        return [replace(placed, size=placed.size or tuple(local_tensor(tensor).shape))]
    return list(placed)


def pieces(tensor: torch.Tensor, boxes: Boxes) -> Iterator[Piece]:
    """The pieces of a whole local tensor. Empty shards have none."""
    data = local_tensor(tensor)
    if data.numel() == 0:
        return
    _require_fit(data, boxes)
    parts = data.split([box.size[0] for box in boxes]) if len(boxes) > 1 else [data]
    yield from map(Piece, boxes, parts)


def fragment_pieces(fragment: torch.Tensor, start: int, boxes: Boxes) -> Iterator[Piece]:
    """The pieces of a flat run of a local tensor's elements, from element `start` on."""
    data = local_tensor(fragment).view(-1)
    box_start = 0
    for box in boxes:
        box_end = box_start + math.prod(box.size)
        first, last = max(start, box_start), min(start + data.numel(), box_end)
        if first < last:
            place = replace(box, flat_offset=first - box_start)
            yield Piece(place, data[first - start : last - start])
        box_start = box_end


def gathered(
    fragments: Iterable[Piece], shape: Sequence[int], device: torch.device, group: Any
) -> torch.Tensor:
    """The tensor of which each rank of `group` has other flat fragments, in float64."""
    whole = torch.zeros(math.prod(shape), dtype=torch.float64, device=device)
    for fragment in fragments:
        whole.narrow(0, fragment.place.flat_offset or 0, len(fragment.data)).copy_(fragment.data)
    dist.all_reduce(whole, group=group)
    return whole.view(tuple(shape))


def cut(whole: torch.Tensor, like: Piece) -> Piece:
    """The elements of the global tensor `whole` that `like` holds."""
    place = like.place
    box = whole[tuple(slice(at, at + n) for at, n in zip(place.origin, place.size, strict=True))]
    if place.flat_offset is not None:
        box = box.reshape(-1).narrow(0, place.flat_offset, like.data.numel())
    return Piece(place, box)


def whole_piece(tensor: torch.Tensor) -> Piece:
    """This rank's part of `tensor`, as if that were all of it."""
    data = local_tensor(tensor)
    return Piece(Placement("", tuple(data.shape), size=tuple(data.shape)), data)


def locate(piece: Piece, positions: NDArray[np.intp]) -> tuple[NDArray[np.bool_], NDArray[np.intp]]:
    """Which row-major `positions` of the global tensor the piece holds, and where it has those."""
    place = piece.place
    held, within = np.ones(positions.size, np.bool_), np.zeros_like(positions)
    axes = np.unravel_index(positions, place.shape) if place.shape else ()
    for index, start, size in zip(axes, place.origin, place.size or place.shape, strict=True):
        held &= (index >= start) & (index < start + size)
        within = within * size + index - start
    within -= place.flat_offset or 0
    held &= (within >= 0) & (within < piece.data.numel())
    return held, within[held]


def _require_fit(data: torch.Tensor, boxes: Boxes) -> None:
    sizes = [tuple(box.size) for box in boxes]
    stacked = sizes[0] and (sum(size[0] for size in sizes), *sizes[0][1:])
    if tuple(data.shape) != stacked or any(size[1:] != stacked[1:] for size in sizes):
        raise ProbeError(
            f"{boxes[0].name}: this rank holds a tensor of shape {list(data.shape)}, but its "
            f"layout says {[list(size) for size in sizes]}: "
            "place it with fp8check.attach(..., layout=...)"
        )
