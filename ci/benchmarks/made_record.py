"""Writes a record of any size, with no trainer: fp32 masters and gradients, and FP8 weights."""

from __future__ import annotations

import functools
import json
import random
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROWS = 256
_LARGEST_CODE = 0x7E  # 448 in E4M3
_SCALE = 1024.0


@dataclass(frozen=True)
class Size:
    layers: int
    cols: int  # of each layer's one weight
    steps: int = 1


def _value_of(code: int) -> float:
    exponent, mantissa = code >> 3 & 15, code & 7
    magnitude = (8 + mantissa) * 2.0 ** (exponent - 10) if exponent else mantissa * 2.0**-9
    return -magnitude if code & 0x80 else magnitude


@functools.cache
def _layer(cols: int) -> dict[str, tuple[str, bytes]]:
    """Each role's type and bytes. The codes are the masters' cast under current scaling."""
    generator = random.Random(1)
    finite = [code for code in range(256) if code & 0x7F <= _LARGEST_CODE]
    codes = [_LARGEST_CODE, *generator.choices(finite, k=cols - 1)]
    master = struct.pack(f"<{cols}f", *(_value_of(code) / _SCALE for code in codes))
    grad = struct.pack(f"<{cols}f", *(generator.gauss(0, 1e-3) for _ in codes))
    return {
        "master": ("F32", master * ROWS),
        "grad": ("F32", grad * ROWS),
        "fp8": ("F8_E4M3", bytes(codes) * ROWS),
    }


def _write_tensors(path: Path, size: Size) -> None:
    entries = [("scale", "F32", [1], struct.pack("<f", _SCALE))] + [
        (f"{layer}.{role}", dtype, [ROWS, size.cols], data)
        for layer in range(size.layers)
        for role, (dtype, data) in _layer(size.cols).items()
    ]
    header, end = {}, 0
    for key, dtype, shape, data in entries:
        header[key] = {"dtype": dtype, "shape": shape, "data_offsets": [end, end + len(data)]}
        end += len(data)
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with path.open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        file.writelines(data for *_, data in entries)


def _lines(size: Size, file: str, captured: list[int]) -> Iterator[dict[str, Any]]:
    names = [f"layers.{layer}.fc.weight" for layer in range(size.layers)]
    quantizers = {name: ["E4M3", _value_of(_LARGEST_CODE) / _SCALE, _SCALE] for name in names}
    yield {"type": "start", "version": 1}
    for step in range(1, size.steps + 1):
        for layer, name in enumerate(names if step in captured else ()):
            for role in _layer(size.cols):
                place = {"file": file, "key": f"{layer}.{role}", "shape": [ROWS, size.cols]}
                scale = {"scale": "scale"} if role == "fp8" else {}
                yield {"type": "tensor", "step": step, "name": name, "role": role} | place | scale
        yield {"type": "scales", "step": step, "quantizers": quantizers}
        yield {"type": "step", "step": step, "metrics": {"loss": 1 + 1 / step, "grad_norm": 1}}
    yield {"type": "end", "features": {}}


def write_record(folder: Path, rank: int, size: Size, captured: list[int]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    tensors = folder / f"rank-{rank}.safetensors"
    _write_tensors(tensors, size)
    with (folder / f"rank-{rank}.jsonl").open("w") as file:
        file.writelines(json.dumps(line) + "\n" for line in _lines(size, tensors.name, captured))
