"""The shipped cases, on the reference trainer."""

from __future__ import annotations

from benchmarks.bench import Bench, Figure

_L1 = ("cases", "--tier", "L1")


def _timed(bench: Bench, selection: tuple[str, ...], device: str, limit: float) -> Figure:
    """`limit` is in seconds a case."""
    cases = len(bench.listed(*selection))
    cost = bench.median_run(*selection, "--device", device, "--transport", "threads", cases=cases)
    each = cost.seconds / cases
    return Figure(f"{each:.3f} s a case: {cost.seconds:.1f} s for {cases}", each <= limit)


def smoke(bench: Bench) -> Figure:
    return _timed(bench, ("cases/smoke.yaml",), "cpu", 0.2)


def l1_on_cpu(bench: Bench) -> Figure:
    return _timed(bench, _L1, "cpu", 0.17)


def l1_on_gpu(bench: Bench) -> Figure:
    return _timed(bench, _L1, "cuda", 0.13)
