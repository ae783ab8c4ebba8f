"""What is run on each faulty core. A stage stores facts; verdicts.py judges them."""

from __future__ import annotations

import json
import random
import shutil
from pathlib import Path

from faults.core import L1, Core, Json, failed_cases, failed_checks
from faults.planted import Fault, Stopped
from faults.usual_methods import baseline_folders, score_methods

_ON_CPU = ("--device", "cpu")
_NATIVE = ("--set", "numerics=native")
_NATIVE_BATCHES = (1, 3, 8, 12)
_QUICK_BATCHES = (1, 2, 4, 8, 16, 32, 64, 10_000)


def clean_tier(clean: Core) -> Json:
    """It must pass. Only its baselines' records are kept, for the usual methods."""
    results = clean.run("tier", *L1, *_ON_CPU, "--keep", "1000000")
    if failed := failed_cases(results):
        raise Stopped(f"{failed[0]['id']} fails with no fault planted: see {clean.folder}/tier.txt")
    baselines = baseline_folders(clean, results)
    kept = {results["out"] / folder for folder in baselines.values()}
    for run in set((results["out"] / "runs").iterdir()) - kept:
        shutil.rmtree(run)
    return {"cases": len(results["cases"]), "baselines": baselines}


def first_cause(results: Json) -> Json:
    """What the report leads with."""
    if not results["groups"]:
        return {}
    example = results["cases"][results["groups"][0]["example"]]
    return {
        "blamed": [group["when"] for group in results["groups"]],
        "example": {key: example[key] for key in ("id", "config")},
        "failure": example["failures"][0],
    }


def _in_tier_of(core: Core, runs: dict[str, str]) -> dict[str, Path]:
    return {case: core.folder / "tier" / run for case, run in runs.items()}


def faulty_tier(core: Core, clean: Core, clean_baselines: dict[str, str]) -> Json:
    results = core.run("tier", *L1, *_ON_CPU, "--keep", "0")
    failed = failed_cases(results)
    if len(failed) == len(results["cases"]):  # every trigger spares some
        raise Stopped(f"every case fails, which no fault explains: see {core.folder}/tier.txt")
    own = _in_tier_of(core, baseline_folders(core, results))
    of_clean = _in_tier_of(clean, clean_baselines)
    found: Json = {
        "failed": [case["id"] for case in failed],
        "blocked": [case["id"] for case in failed if "blocked_by" in case],
        "checks": failed_checks(failed),
        "methods": score_methods(results, own, of_clean),
    }
    shutil.rmtree(results["out"])
    return found | first_cause(results)


def shrink(core: Core, case: Json | None) -> Json:
    if case is None:
        return {}
    out = core.folder / "shrink"
    shutil.rmtree(out, ignore_errors=True)
    flags = ("--keep-sizes", *_ON_CPU, "--out", out)
    report = core.call("shrink", case["id"], *flags, accepted=(0, 1, 5))
    (core.folder / "shrink.txt").write_text(report)
    file = out / "shrink.json"
    found: Json = json.loads(file.read_text()) if file.exists() else {}
    shutil.rmtree(out)
    return found


def _first_catch(core: Core, clean: Core, batches: list[list[str]], *flags: str) -> Json:
    """Stops at the first batch that fails with no golden, which it must not do on clean code."""
    flags = (*flags, "--no-golden", "--no-pinpoint")
    tried = 0
    for batch in filter(None, batches):
        results = core.run("catch", *batch, *flags)
        shutil.rmtree(results["out"])
        tried += len(batch)
        if failed := failed_cases(results):
            first = failed[0]
            control = clean.run(f"control-{core.folder.name}", first["id"], *flags)
            if failed_cases(control):
                raise Stopped(f"{first['id']} fails with no fault planted: see {control['out']}")
            shutil.rmtree(control["out"])
            return {
                "tried": tried,
                "id": first["id"],
                "checks": failed_checks(failed),
                "failure": first["failures"][0],
            }
    return {"tried": tried, "checks": []}


def _batches(ids: list[str], sizes: tuple[int, ...]) -> list[list[str]]:
    """Takes them from the end of `ids`."""
    return [[ids.pop() for _ in range(min(size, len(ids)))] for size in sizes]


def native(core: Core, clean: Core, fault: Fault) -> Json:
    """Up to 24 of the L1 cases that meet the trigger, in a seeded order, in bf16."""
    ids = [case["id"] for case in core.listed(*L1, "--filter", fault.condition)]
    random.Random(fault.number).shuffle(ids)
    return _first_catch(core, clean, _batches(ids, _NATIVE_BATCHES), *_NATIVE, *_ON_CPU)


def _smallest_catch(core: Core, clean: Core, fault: Fault) -> Json:
    """The L1 cases that meet the trigger, from the one with the least work, until one fails."""

    def work(case: Json) -> int:
        config = case["config"]
        return int(
            config["layers"] * config["global_batch"] * max(config["tp"], config["resume_tp"])
        )

    cases = sorted(core.listed(*L1, "--filter", fault.condition), key=work, reverse=True)
    ids = [case["id"] for case in cases]
    return _first_catch(core, clean, _batches(ids, _QUICK_BATCHES), *_ON_CPU)


def trigger(core: Core, clean: Core, fault: Fault) -> Json:
    """What `shrink` makes of the smallest case that fails."""
    found = _smallest_catch(core, clean, fault)
    return shrink(core, found if found["checks"] else None)


def quick(core: Core, clean: Core, fault: Fault) -> Json:
    found = _smallest_catch(core, clean, fault)
    if fault.operator and found["checks"]:
        found["operator"] = _first_operator(core, found["id"])
    return found


def _first_operator(core: Core, case: str) -> str:
    results = core.run("operator", case, *_ON_CPU, "--no-golden")
    shutil.rmtree(results["out"])
    named = results["cases"][0].get("evidence", {}).get("first_operator", {"site": "none"})
    return f"{named['site']} {named.get('module', '')}"


def streams(core: Core, clean: Core, fault: Fault) -> Json:
    """The stream cases that meet the trigger, in bf16, on a GPU with NCCL's real streams."""
    cases = core.listed("cases/streams.yaml", "--filter", fault.condition)
    batches = [[case["id"]] for case in cases]
    return _first_catch(core, clean, batches, *_NATIVE, "--device", "cuda", "--transport", "nccl")
