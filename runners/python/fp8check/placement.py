"""Where a rank's tensor lies in the tensor of the whole, unsharded model."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Placement:
    """A box of the global tensor `name`.

    `shape` is the global shape and `offset` the box's origin in it. `size` is the box's shape; a
    layout rule may leave it out to mean the whole local tensor. A flat optimizer fragment is the
    run of the box's elements, in row-major order, that starts at `flat_offset`.
    """

    name: str
    shape: tuple[int, ...]
    offset: tuple[int, ...] = ()
    size: tuple[int, ...] = ()
    flat_offset: int | None = None

    @property
    def origin(self) -> tuple[int, ...]:
        return tuple(self.offset) or (0,) * len(self.shape)
