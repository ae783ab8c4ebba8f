"""Two faults in one core: does a run show two causes, each with its own trigger?"""

from __future__ import annotations

import dataclasses
import itertools
import json
import random
import shutil

from faults.core import L1, Core, Json
from faults.planted import Fault
from faults.verdicts import is_the_trigger, meeting, selected

Pair = tuple[Fault, Fault]
_PAIRS = 20
_RANDOM_CASES = 100
_CASES_OF_ONE_FAULT = 6


def _alone(core: Core, pair: Pair) -> list[list[str]]:
    """For each of the two, the L1 cases that meet its trigger and not the other's."""
    first, second = (selected(core, fault, fault.condition) for fault in pair)
    met = [meeting(core, each.condition) for each in pair]
    return [sorted(first - met[1]), sorted(second - met[0])]


def draw(core: Core, faults: list[Fault], seed: int) -> list[Pair]:
    """The two edit different functions, and each has cases that the other spares."""

    def are_apart(pair: Pair) -> bool:
        first, second = ({edit.function for edit in fault.edits} for fault in pair)
        return not first & second and all(_alone(core, pair))

    candidates = list(itertools.combinations(faults, 2))
    random.Random(seed).shuffle(candidates)
    return list(itertools.islice(filter(are_apart, candidates), _PAIRS))


def planted_together(pair: Pair) -> Fault:
    first, second = pair
    name = f"{first.number}-and-{second.number}"
    return dataclasses.replace(first, name=name, edits=first.edits + second.edits)


def sample(core: Core, pair: Pair) -> list[str]:
    """A part of the L1 tier in which each fault also occurs alone."""
    generator = random.Random(planted_together(pair).name)
    ids = generator.sample([case["id"] for case in core.listed(*L1)], _RANDOM_CASES)
    for own in _alone(core, pair):
        ids += generator.sample(own, min(len(own), _CASES_OF_ONE_FAULT))
    return sorted(set(ids))


def is_blamed_rightly(core: Core, pair: Pair, ids: list[str], blamed: list[str]) -> bool:
    """Of the cases that ran, a condition must select those that its fault's trigger does."""
    return len(blamed) == 2 and any(
        all(is_the_trigger(core, *each, set(ids)) for each in zip(pair, order, strict=True))
        for order in (blamed, blamed[::-1])
    )


def _inferred(core: Core, results: Json) -> list[str]:
    """The conditions that the same cases give with no shrinking."""
    unproved = json.loads((results["out"] / "results.json").read_text())
    for case in unproved["cases"]:
        case.get("evidence", {}).pop("proof", None)
    file, out = core.folder / "unproved.json", core.folder / "inferred"
    file.write_text(json.dumps(unproved))
    core.call("report", file, "--out", out)
    return [group["when"] for group in json.loads((out / "results.json").read_text())["groups"]]


def measure(core: Core, pair: Pair) -> Json:
    ids = sample(core, pair)
    results = core.run("pair", *ids, "--device", "cpu", "--keep", "0", "--shrink")
    shutil.rmtree(results["out"] / "runs")
    blamed = [group["when"] for group in results["groups"]]
    return {
        "blamed": blamed,
        "right": is_blamed_rightly(core, pair, ids, blamed),
        "inferred_rightly": is_blamed_rightly(core, pair, ids, _inferred(core, results)),
    }
