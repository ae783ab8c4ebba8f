"""Other projects' ways to judge a run, applied to the records of ours.

They get their best case: `exact` runs have no noise, a NaN counts as a crash, and every run is held
to its own one-rank baseline as well as to that of clean code.
"""

from __future__ import annotations

import functools
import json
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from faults.core import Core, Json, failed_cases
from faults.planted import Stopped

LOSS_BAND = 0.05
GRADIENT_BOUND = 0.083  # of each gradient's L2 norm, at step 1

Gradients = dict[str, NDArray[np.float64]]


def _arrays(file: Path) -> dict[str, NDArray[Any]]:
    """The F64 and F32 arrays of a safetensors file."""
    content = file.read_bytes()
    start = 8 + int.from_bytes(content[:8], "little")
    data = memoryview(content)[start:]
    types = {"F64": "<f8", "F32": "<f4"}
    return {
        key: np.frombuffer(data[slice(*entry["data_offsets"])], types[entry["dtype"]]).reshape(
            entry["shape"]
        )
        for key, entry in json.loads(content[8:start]).items()
        if entry.get("dtype") in types
    }


def first_gradients(run: Path) -> Gradients:
    """The global tensors. Where replicas differ, the lowest rank's stand."""
    arrays = functools.cache(_arrays)
    gradients: Gradients = {}
    files = list((run / "phase-1/out").glob("rank-*.jsonl"))
    for file in sorted(files, key=lambda path: -int(path.stem.removeprefix("rank-"))):
        for line in (
            json.loads(text) for text in file.read_text().splitlines() if '"grad"' in text
        ):
            if (line["type"], line.get("role"), line.get("step")) != ("tensor", "grad", 1):
                continue
            piece = arrays(file.parent / line["file"])[line["key"]]
            whole = gradients.setdefault(line["name"], np.zeros(line["shape"]))
            box = zip(line["offset"], line.get("size", piece.shape), strict=True)
            first = line.get("flat_offset", 0)
            place = whole[tuple(slice(at, at + size) for at, size in box)]
            place.flat[first : first + piece.size] = piece.ravel()
    if not gradients:
        raise Stopped(f"{run} has no gradients of step 1; start again with --fresh")
    return gradients


def breaks_gradient_bound(ours: Gradients, theirs: Gradients) -> bool:
    return any(
        not np.linalg.norm(ours[name] - other) <= GRADIENT_BOUND * np.linalg.norm(other)
        for name, other in theirs.items()
    )


def leaves_loss_band(ours: list[float], theirs: list[float]) -> bool:
    return any(
        not math.fabs(own - other) <= LOSS_BAND * math.fabs(other)
        for own, other in zip(ours, theirs, strict=False)
    )


def losses(run: Path) -> list[float]:
    files = sorted(run.glob("phase-*/out/rank-0.jsonl"))
    texts = (text for file in files for text in file.read_text().splitlines() if '"loss"' in text)
    lines = (line for line in map(json.loads, texts) if line["type"] == "step")
    return [float(line["metrics"]["loss"]) for line in lines]


def baseline_folders(core: Core, results: Json) -> dict[str, str]:
    """For each case, the run of its baseline, or its own if it is one."""
    runs = [*results["support"], *results["cases"]]
    keys = list(core.listed("cases/smoke.yaml")[0]["config"])  # the core's, with no preset's name

    def identity(run: Json) -> str:
        return json.dumps([run["config"][key] for key in keys])

    folders = {identity(run): run["folder"] for run in runs if "(noise" not in run["id"]}
    wanted = {case["id"]: case.get("baseline", case["id"]) for case in results["cases"]}
    listed = {run["id"]: run for run in core.listed(*sorted(set(wanted.values())))}
    return {case: folders[identity(listed[baseline])] for case, baseline in wanted.items()}


def score_methods(results: Json, own: dict[str, Path], clean: dict[str, Path]) -> Json:
    """Whether each method fails some case: as a regression, and as a bug that was always there.

    An `exact` case that fp8check passes is within 1e-9 of both baselines, so it is not read.
    """
    failed = failed_cases(results)
    crashes = any(case["checks"]["completed"] == "fail" for case in failed)
    exact = [case for case in failed if case["config"]["numerics"] == "exact"]
    early = [case for case in exact if any(each.get("step") == 1 for each in case["failures"])]

    def score(read: Callable[[Path], Any], differs: Callable[..., bool], cases: list[Json]) -> Json:
        shared = functools.cache(read)
        return {
            setting: crashes
            or any(
                differs(read(results["out"] / case["folder"]), shared(baselines[case["id"]]))
                for case in cases
            )
            for setting, baselines in (("regression", clean), ("always there", own))
        }

    return {
        "exit code": {"regression": crashes, "always there": crashes},
        "loss band": score(losses, leaves_loss_band, exact),
        "gradient bound": score(first_gradients, breaks_gradient_bound, early),
    }
