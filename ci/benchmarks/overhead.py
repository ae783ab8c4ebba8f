"""The harness by itself, on many cases: running, listing and blaming."""

from __future__ import annotations

import itertools
import json
import math
from pathlib import Path
from typing import Any

from benchmarks.bench import Bench, Cost, Failed, Figure

_IDLE_RECORD = (
    '{"type": "start", "version": 1}\n'
    '{"type": "step", "step": 1, "metrics": {"loss": 1.5}}\n'
    '{"type": "end", "features": {}}\n'
)
_CAUSE = {"b": 3, "c": 7}


def _axes(cases: int) -> dict[str, list[int]]:
    """Ten values on each, for a power of ten."""
    return {name: list(range(10)) for name in "abcdef"[: round(math.log10(cases))]}


def _idle_cases(bench: Bench, cases: int) -> Path:
    """Their trainer only copies the shortest record that passes."""
    record = bench.scratch / "record.jsonl"
    record.write_text(_IDLE_RECORD)
    axes = _axes(cases)
    env = {key.upper(): f"{{{key}}}" for key in axes}
    content = {
        "trainer": {"command": ["cp", str(record), "{out}/rank-0.jsonl"], "env": env},
        "tier": "L0",
        "config": {"steps": 1, "numerics": "exact"},
        "matrix": axes,
        "compare": False,
    }
    return bench.write("cases/idle.yaml", content)


def cost_of_running(bench: Bench, cases: int) -> Cost:
    return bench.median_run(_idle_cases(bench, cases), "--device", "cpu", "--jobs", 1, cases=cases)


def cost_of_listing(bench: Bench, cases: int) -> Cost:
    file = _idle_cases(bench, cases)
    cost = bench.median(lambda: bench.harness("list", file))
    if (listed := bench.output.count("idle/a=")) != cases:
        raise Failed(f"{listed} cases were listed, of {cases}")
    return cost


def _result(config: dict[str, int]) -> dict[str, Any]:
    name = "idle/" + ",".join(f"{key}={value}" for key, value in config.items())
    fails = _CAUSE.items() <= config.items()
    failure = {"check": "baseline", "step": 1, "message": "the loss differs"}
    return {
        "id": name,
        "outcome": "fail" if fails else "pass",
        "device": "cpu",
        "transport": "gloo",
        "ranks": 1,
        "file": "cases/idle.yaml",
        "trainer": "idle",
        "axes": list(config),
        "config": config,
        "checks": {"completed": "pass", "baseline": "fail" if fails else "pass"},
        "failures": [failure] if fails else [],
        "seconds": 1,
        "reproduce": f"fp8check run {name}",
    }


def cost_of_blame(bench: Bench, cases: int) -> Cost:
    """Of `fp8check report`, which also reads the results and writes every report."""
    axes = _axes(cases)
    configs = (dict(zip(axes, row, strict=True)) for row in itertools.product(*axes.values()))
    results = {"version": 1, "complete": True, "cases": [_result(config) for config in configs]}
    given, made = bench.write("given/results.json", results).parent, bench.scratch / "made"
    cost = bench.median(lambda: bench.harness("report", given, "--out", made, status=1))
    blamed = [group["when"] for group in json.loads((made / "results.json").read_text())["groups"]]
    if blamed != [" and ".join(f"{key} == {value}" for key, value in _CAUSE.items())]:
        raise Failed(f"blame named {blamed}, but the planted cause is {_CAUSE}")
    return cost


def per_case(bench: Bench) -> Figure:
    cases = 1000
    milliseconds = 1000 * cost_of_running(bench, cases).seconds / cases
    return Figure(f"{milliseconds:.1f} ms, over {cases:,} cases one at a time", milliseconds <= 10)


def listing(bench: Bench) -> Figure:
    seconds = cost_of_listing(bench, 100_000).seconds
    return Figure(f"{seconds:.2f} s for 100,000 cases", seconds <= 2)


def blame(bench: Bench) -> Figure:
    seconds = cost_of_blame(bench, 10_000).seconds
    return Figure(f"{seconds:.2f} s for 10,000 results", seconds <= 2)
