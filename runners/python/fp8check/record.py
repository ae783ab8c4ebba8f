"""Writes one rank's record: `rank-R.jsonl`, and safetensors files beside it."""

from __future__ import annotations

import json
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file

from fp8check.copies import Copy, bring_to_host
from fp8check.placement import Placement

RECORD_VERSION = 1

TYPE_NAMES = {
    torch.float64: "F64",
    torch.float32: "F32",
    torch.bfloat16: "BF16",
    torch.float16: "F16",
    torch.float8_e4m3fn: "F8_E4M3",
    torch.float8_e5m2: "F8_E5M2",
}

_MOST_BYTES_ON_DEVICE = 64 << 20  # of copies that wait for the step's end

# A quantizer's format, amax and scale. Tiles have no one scale.
ScaleEntry = tuple[str, float, float | None]


@dataclass(frozen=True)
class Scaling:
    """How an FP8 piece was made: code = cast(fp32(master rounded to `via`) * scale).

    `block` is the tile that one scale covers (None for the whole tensor), and `block_offset` says
    how far into its first tile the piece starts. Pieces of one `group` share their amax.
    """

    scale: torch.Tensor | None = None
    scale_inv: torch.Tensor | None = None
    block: tuple[int, int] | None = None
    block_offset: tuple[int, int] = (0, 0)
    via: torch.dtype | None = None
    group: str | None = None
    fields: Mapping[str, object] = field(default_factory=dict)  # further fields of the piece's line


class RecordWriter:
    """Tensors are copied as they are added. They reach the disk with their step's line.

    Where a method takes `**fields`, those are further fields of its line, as docs/record.md names
    them. None leaves a field out, and a tensor, such as `rows`, is stored and named by its key.
    """

    def __init__(self, folder: Path, rank: int, environment: Mapping[str, object]) -> None:
        self._folder = Path(folder)
        self._rank = rank
        self._copies: dict[str, Copy] = {}
        self._bytes_on_device = 0
        self._lines: list[dict[str, Any]] = []
        self._files: Counter[int] = Counter()  # by step
        self._append({"type": "start", "version": RECORD_VERSION, "environment": dict(environment)})

    def tensor(
        self,
        role: str,
        data: torch.Tensor | Copy,
        place: Placement,
        scaling: Scaling | None = None,
        order: float | None = None,
        **fields: object,
    ) -> None:
        """Adds one piece to the step in progress. `pass_` stands for the field `pass`."""
        piece: dict[str, object] = {"name": place.name, "role": role, "key": data, "order": order}
        piece |= {"shape": list(place.shape), "offset": list(place.origin)}
        if place.flat_offset is not None:
            piece |= {"size": list(place.size or place.shape), "flat_offset": place.flat_offset}
        if scaling is not None:
            piece |= _scaling_fields(scaling)
        self.add("tensor", **piece | fields)

    def scales(self, quantizers: Mapping[str, ScaleEntry], **fields: object) -> None:
        """Adds one entry of each quantizer to the step in progress."""
        self.add("scales", quantizers=quantizers, **fields)

    def stats(self, name: str, role: str, values: Mapping[str, float], **fields: object) -> None:
        """Adds the statistics of a whole tensor to the step in progress."""
        self.add("stats", name=name, role=role, values=values, **fields)

    def update(
        self,
        table: torch.Tensor,
        columns: Sequence[str],
        groups: Sequence[Mapping[str, object]],
        **fields: object,
    ) -> None:
        """Adds sampled elements of an update, [elements, columns], to the step in progress."""
        self.add("update", key=table.double(), columns=columns, groups=groups, **fields)

    def add(self, line_type: str, /, **fields: object) -> None:
        """Adds a line of any type to the step in progress, or to an earlier `step`."""
        line: dict[str, object] = {"type": line_type}
        for name, value in fields.items():
            if isinstance(value, torch.Tensor | Copy):
                key = f"{len(self._lines)}.{fields.get('role', line_type)}.{name}"
                copy = self._copies[key] = value if isinstance(value, Copy) else Copy(value)
                line |= {name: copy} if copy.read else {name: key, "file": None}
                self._bound_device_memory(copy)
            elif value is not None:
                line[name.removesuffix("_")] = _as_json(value)
        self._lines.append(line)

    def step(
        self, step: int, metrics: Mapping[str, float], *, skipped: bool = False, **fields: object
    ) -> None:
        """Ends a step. It is `skipped` if loss scaling left its update out."""
        self.add("step", metrics=metrics, skipped=skipped or None, **fields)
        self.flush(step)

    def flush(self, step: int) -> None:
        """Writes what was added as part of `step`. A file is whole before any line names it."""
        bring_to_host(self._copies.values())
        tensors = {key: copy.values for key, copy in self._copies.items() if not copy.read}
        self._files[step] += bool(tensors)
        part = f"-{self._files[step]}" if self._files[step] > 1 else ""
        file = f"rank-{self._rank}-step-{step}{part}.safetensors"
        if tensors:
            save_file(tensors, self._folder / file)
        for line in self._lines:
            line.setdefault("step", step)
            if "file" in line:
                line["file"] = file
        self._append(*self._lines)
        self.discard()

    def discard(self) -> None:
        """Forgets what was added to the step in progress."""
        self._copies, self._lines, self._bytes_on_device = {}, [], 0

    def arrange(self, order: Mapping[str, float]) -> None:
        """Gives the tensors added so far that have no `order` that of their module."""
        for line in self._lines:
            if line["type"] == "tensor" and "order" not in line:
                module = line.get("module", line["name"].rpartition(".")[0])
                if (place := order.get(line["name"], order.get(module))) is not None:
                    line["order"] = place

    def eval(self, step: int, metrics: Mapping[str, float]) -> None:
        """An evaluation after the update of `step`; 0 is before training."""
        self._append({"type": "eval", "step": step, "metrics": _as_json(metrics)})

    def note(self, text: str) -> None:
        self._append({"type": "note", "text": text})

    def error(self, message: str, *, step: int | None = None, signature: str | None = None) -> None:
        line = {"type": "error", "message": message, "step": step, "signature": signature}
        self._append({name: value for name, value in line.items() if value is not None})

    def unsupported(self, reason: str, *, limit: bool = False) -> None:
        """A `limit` of whatever writes the record counts after the first step too."""
        line = {"type": "unsupported", "reason": reason}
        self._append({**line, "limit": True} if limit else line)

    def end(self, features: Mapping[str, int]) -> None:
        self._append({"type": "end", "features": dict(features)})

    def _bound_device_memory(self, added: Copy) -> None:
        if added.stream is not None:
            self._bytes_on_device += added.values.nbytes
        if self._bytes_on_device > _MOST_BYTES_ON_DEVICE:
            bring_to_host(self._copies.values())
            self._bytes_on_device = 0

    def _append(self, *lines: Mapping[str, object]) -> None:
        with (self._folder / f"rank-{self._rank}.jsonl").open("a", encoding="utf-8") as file:
            texts = (json.dumps(line, allow_nan=False, default=_read) for line in lines)
            file.writelines(text + "\n" for text in texts)


def _read(value: object) -> object:
    if not isinstance(value, Copy) or value.read is None:
        raise TypeError(f"a record cannot hold a {type(value).__name__}")
    return _as_json(value.read(value.values))


def _scaling_fields(scaling: Scaling) -> dict[str, object]:
    return {
        "scale": scaling.scale,
        "scale_inv": scaling.scale_inv,
        "block": scaling.block,
        "block_offset": scaling.block_offset if any(scaling.block_offset) else None,
        "via": scaling.via if scaling.via in (torch.bfloat16, torch.float16) else None,
        "group": scaling.group,
        **scaling.fields,
    }


def _as_json(value: object) -> object:
    if isinstance(value, Mapping):
        return {name: _as_json(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_as_json(item) for item in value]
    if isinstance(value, torch.dtype):
        return TYPE_NAMES[value]
    if isinstance(value, torch.Tensor):
        return _as_json(value.item())
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)  # "nan", "inf" or "-inf"
    return value
