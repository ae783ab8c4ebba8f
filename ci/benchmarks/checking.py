"""Every check on large records: a case of two ranks, and its baseline of one."""

from __future__ import annotations

import os
import shutil

from benchmarks.bench import GIB, MIB, Bench, Cost, Figure, Unavailable
from benchmarks.made_record import ROWS, Size, write_record

_RECORDS = ((1, 0), (2, 0), (2, 1))  # dp and rank
_BYTES_PER_WEIGHT = 4 + 4 + 1


def _bytes_of(size: Size) -> int:
    return len(_RECORDS) * size.layers * ROWS * size.cols * _BYTES_PER_WEIGHT


def cost_of_checking(bench: Bench, size: Size) -> Cost:
    """The trainer links files that were written before, so that all the time is the harness's."""
    made = bench.scratch / "made"
    shutil.rmtree(made, ignore_errors=True)
    if shutil.disk_usage(bench.scratch).free < _bytes_of(size) + GIB:
        raise Unavailable(f"needs {_bytes_of(size) // GIB + 2} GiB free; set TMPDIR")
    captured = sorted({1, min(2, size.steps), size.steps})
    for dp, rank in _RECORDS:
        write_record(made / f"dp-{dp}", rank, size, captured)
    os.sync()  # writing back would take the cores that are being timed
    files = (f"{made}/dp-{{dp}}/rank-{{rank}}.{kind}" for kind in ("jsonl", "safetensors"))
    trainer = {
        "command": ["ln", *files, "{out}"],
        "baseline": [{"set": {"dp": 1}}],
        "recipe": [{"scaling": "current", "format": "E4M3", "require": ["fp8", "scales"]}],
        "checks": ["replicas", "quantization"],
    }
    config = {"numerics": "exact", "steps": size.steps}
    case = {"trainer": trainer, "tier": "L0", "config": config, "matrix": {"dp": [2]}}
    arguments = (bench.write("made/cases/large.yaml", case), "--device", "cpu")
    bench.record_goldens(*arguments, cases=1)
    return bench.median_run(*arguments, cases=1)


def throughput(bench: Bench) -> Figure:
    size = Size(layers=76, cols=16384)
    cost = cost_of_checking(bench, size)
    gibibytes = _bytes_of(size) / GIB
    rate = gibibytes / cost.seconds
    text = f"{rate:.2f} GiB/s over {gibibytes:.1f} GiB, in {cost.heap / MIB:.0f} MiB of heap"
    return Figure(text, rate >= 1 and cost.heap < 256 * MIB)
