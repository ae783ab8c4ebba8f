"""Writes one rank's record: `rank-R.jsonl`, and a safetensors file for each captured step."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors.torch import save_file

from fp8check.placement import Placement

RECORD_VERSION = 1

_VIA_NAMES = {torch.bfloat16: "BF16", torch.float16: "F16"}


@dataclass(frozen=True)
class Scaling:
    """How an FP8 piece was made: code = cast(fp32(master rounded to `via`) * scale).

    `block` is the tile that one scale covers (None for the whole tensor), and `block_offset` says
    how far into its first tile the piece starts.
    """

    scale: torch.Tensor | None = None
    scale_inv: torch.Tensor | None = None
    block: tuple[int, int] | None = None
    block_offset: tuple[int, int] = (0, 0)
    via: torch.dtype | None = None


class RecordWriter:
    """Tensors are copied as they are added, and reach the disk with their step's line."""

    def __init__(self, folder: Path, rank: int, environment: Mapping[str, object]) -> None:
        self._folder = folder
        self._rank = rank
        self._tensors: dict[str, torch.Tensor] = {}
        self._pieces: list[dict[str, object]] = []
        self._append({"type": "start", "version": RECORD_VERSION, "environment": dict(environment)})

    def tensor(
        self,
        role: str,
        data: torch.Tensor,
        place: Placement,
        scaling: Scaling | None = None,
        order: float | None = None,
    ) -> None:
        """Adds one piece to the step in progress. `order` is its place in the forward pass."""
        key = f"{len(self._pieces)}.{role}.{place.name}"
        piece: dict[str, object] = {
            "name": place.name,
            "role": role,
            "key": self._keep(key, data),
            "shape": list(place.shape),
            "offset": list(place.origin),
        }
        if place.flat_offset is not None:
            piece |= {"size": list(place.size or place.shape), "flat_offset": place.flat_offset}
        if scaling is not None:
            piece |= self._scaling_fields(key, scaling)
        if order is not None:
            piece["order"] = order
        self._pieces.append(piece)

    def step(self, step: int, metrics: Mapping[str, float]) -> None:
        """Ends a step. The tensor file is whole before any line names it."""
        file = f"rank-{self._rank}-step-{step}.safetensors"
        if self._pieces:
            save_file(self._tensors, self._folder / file)
        values = {name: _json_number(value) for name, value in metrics.items()}
        self._append(
            *({"type": "tensor", "step": step, "file": file, **piece} for piece in self._pieces),
            {"type": "step", "step": step, "metrics": values},
        )
        self.discard()

    def discard(self) -> None:
        """Forgets the pieces of the step in progress."""
        self._tensors, self._pieces = {}, []

    def note(self, text: str) -> None:
        self._append({"type": "note", "text": text})

    def error(self, message: str) -> None:
        self._append({"type": "error", "message": message})

    def unsupported(self, reason: str) -> None:
        self._append({"type": "unsupported", "reason": reason})

    def end(self, features: Mapping[str, int]) -> None:
        self._append({"type": "end", "features": dict(features)})

    def _scaling_fields(self, key: str, scaling: Scaling) -> dict[str, object]:
        fields: dict[str, object] = {
            name: self._keep(f"{key}.{name}", value)
            for name, value in (("scale", scaling.scale), ("scale_inv", scaling.scale_inv))
            if value is not None
        }
        if scaling.block is not None:
            fields["block"] = list(scaling.block)
            if any(scaling.block_offset):
                fields["block_offset"] = list(scaling.block_offset)
        if scaling.via in _VIA_NAMES:
            fields["via"] = _VIA_NAMES[scaling.via]
        return fields

    def _keep(self, key: str, data: torch.Tensor) -> str:
        self._tensors[key] = data.detach().to("cpu", copy=True).contiguous()
        return key

    def _append(self, *lines: Mapping[str, object]) -> None:
        with (self._folder / f"rank-{self._rank}.jsonl").open("a", encoding="utf-8") as file:
            file.writelines(json.dumps(line, allow_nan=False) + "\n" for line in lines)


def _json_number(value: float) -> float | str:
    return value if math.isfinite(value) else str(value)  # "nan", "inf" or "-inf"
