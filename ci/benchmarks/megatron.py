"""Megatron's cases. Their time includes baselines, twins, noise runs, checks and reports."""

from __future__ import annotations

import os
import statistics
from pathlib import Path
from typing import Any

from benchmarks import peer
from benchmarks.bench import Bench, Figure

_FOUR_LAYOUTS = {
    "config": {
        "numerics": "native",
        "layers": 4,
        "hidden": 256,
        "heads": 4,
        "seq": 128,
        "vocab": 512,
        "micro_batch": 2,
        "global_batch": 8,
        "steps": 20,
        "dist_opt": True,
    },
    "matrix": {"tp": [1, 2], "pp": [1, 2]},
}

_LAYOUTS = {"one": {}, "tp2": {"tp": 2, "sp": True}, "pp2": {"pp": 2}, "dp2": {"dp": 2}}
_NINETY_SIX_CASES = {
    "golden": False,
    "config": {"numerics": "native", "te": "on", "hidden": 256, "seq": 128, "steps": 4},
    "matrix": {
        "fp8": ["off", "delayed", "current", "block"],
        "layout": _LAYOUTS,
        "optimizer": {
            "plain": {},
            "sharded": {"dist_opt": True},
            "overlapped": {"dist_opt": True, "overlap": "grad+param"},
        },
        "recompute": ["off", "full"],
    },
}
_PEER_CASES = (24, 57, 86)  # one rank, TP2 and PP2, each under another recipe
_SMOKE = "runners/cases/megatron-te-smoke.yaml"


def _case_file(bench: Bench, trainer: str, cases: dict[str, Any]) -> Path:
    return bench.write(f"cases/{trainer}.yaml", {"trainer": trainer, "tier": "L0", **cases})


def against_reference(bench: Bench) -> Figure:
    """Different trainers and transports, on the same model, steps and layouts."""
    peer.require("megatron")
    ours = (_case_file(bench, "reference", _FOUR_LAYOUTS), "--device", peer.DEVICE)
    bench.record_goldens(*ours, "--transport", "threads", cases=4)
    seconds = bench.median_run(*ours, "--transport", "threads", cases=4).seconds
    cases = bench.listed(_case_file(bench, "megatron-core", _FOUR_LAYOUTS))
    peer.launch(bench, cases[0])  # not counted: it fills the peer's caches
    theirs = sum(peer.launch(bench, case) for case in cases)
    text = f"{theirs / seconds:.1f} times: {seconds:.1f} s against {theirs:.1f} s"
    return Figure(text, theirs / seconds >= 15)


def against_itself(bench: Bench) -> Figure:
    """Stock pretrain_gpt.py. The peer repeats the commands of three cases."""
    peer.require("transformer_engine", variable="MEGATRON_LM_DIR")
    file = _case_file(bench, "megatron-lm", _NINETY_SIX_CASES)
    seconds = bench.median_run(
        file, "--device", peer.DEVICE, "--transport", "gloo", cases=96
    ).seconds
    cases = bench.results()
    chosen = [cases[index] for index in _PEER_CASES]
    each = statistics.fmean(
        peer.launch(bench, case, [*map(os.path.expandvars, case["phases"][0]["command"])])
        for case in chosen
    )
    ratio = each * len(cases) / seconds
    text = (
        f"{ratio:.1f} times: {seconds:.0f} s for {len(cases)} cases, against {each:.1f} s for one"
    )
    return Figure(text, ratio >= 20)


def smoke(bench: Bench) -> Figure:
    cases = len(bench.listed(_SMOKE))
    seconds = bench.median_run(_SMOKE, "--device", "cpu", cases=cases).seconds
    return Figure(
        f"{seconds / cases:.1f} s a case: {seconds:.0f} s for {cases}", seconds <= 3 * cases
    )


def exact_step(bench: Bench) -> Figure:
    """A step's time is what 40 more of them add to a case, so its start does not count."""
    more = 40

    def seconds(numerics: str, steps: int) -> float:
        config = {"fp8": "current", "numerics": numerics, "steps": steps}
        file = _case_file(bench, "megatron-core", {"config": config, "compare": False})
        return bench.median_run(file, "--device", "cpu", cases=1).seconds

    exact, native = (
        (seconds(numerics, 3 + more) - seconds(numerics, 3)) / more
        for numerics in ("exact", "native")
    )
    text = f"{exact / native:.2f} times: {exact * 1000:.0f} ms against {native * 1000:.0f} ms"
    return Figure(text, exact <= 1.5 * native)
