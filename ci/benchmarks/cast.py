"""The GPU's fused cast against a device copy. reference/tests/cast_speed_main.cpp times both."""

from __future__ import annotations

import statistics

from benchmarks.bench import Bench, Figure


def bandwidth(bench: Bench) -> Figure:
    casts, copies = [], []
    for _ in range(bench.runs):
        bench.time(bench.programs / "fp8check-cast-speed")
        of_cast, of_copy = bench.output.splitlines()[-1].split()
        casts.append(float(of_cast))
        copies.append(float(of_copy))
    cast, copy = statistics.median(casts), statistics.median(copies)
    text = f"{cast / copy:.0%}: {cast / 1e9:.0f} GB/s against {copy / 1e9:.0f} GB/s"
    return Figure(text, cast >= 0.8 * copy)
