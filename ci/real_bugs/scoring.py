"""Which cases a bug is run on, and what their results count as."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from faults.core import Json
from faults.planted import Stopped
from faults.usual_methods import score_methods
from real_bugs.bench import Bench
from real_bugs.chosen import Bug, Stack

NUMERICS = ("exact", "native")
_MOST_CASES = 2
_MOST_DISPUTED = 2  # on each side

# A shipped cover expects the bugs of its own releases, but here only the checks count.
_CHECKS_SAID = {"xfail": "fail", "xpass": "pass"}


@dataclass(frozen=True)
class Plan:
    bug: Bug
    of_cover: list[str]
    own: list[str]
    cover_meets_it: bool  # also where its cases have too many ranks to be run

    @property
    def cases(self) -> list[str]:
        return self.of_cover + self.own


def _by_numerics(results: Json) -> dict[str, Json]:
    return {
        case["config"]["numerics"]: case
        | {"outcome": _CHECKS_SAID.get(case["outcome"], case["outcome"])}
        for case in results["cases"]
    }


def _baseline_folder(results: Json) -> Path:
    case = _by_numerics(results)["exact"]
    return Path(results["out"] / results["baselines"][case["id"]])


def _said(case: Json) -> str:
    if case["outcome"] != "fail":
        return str(case.get("reason", ""))
    first = case["failures"][0]
    place = " ".join(str(first[key]) for key in ("check", "step", "tensor") if key in first)
    return f"{place}: {first['message'].splitlines()[0][:200]}"


def _methods(broken: Json, fixed: Json) -> list[str]:
    """The usual methods that fail the `exact` run, with the fixed release's run as a golden."""
    case = _by_numerics(broken)["exact"]
    own, clean = ({case["id"]: _baseline_folder(each)} for each in (broken, fixed))
    scores = score_methods({"cases": [case], "out": broken["out"]}, own, clean)
    return [method for method, settings in scores.items() if any(settings.values())]


def judge(broken: Json, fixed: Json) -> Json:
    """A failure is a catch only if the same case passes without the bug."""
    ours, controls = _by_numerics(broken), _by_numerics(fixed)
    found: Json = {}
    for numerics in NUMERICS:
        case, control = ours[numerics], controls[numerics]
        found[numerics] = {
            "caught": case["outcome"] == "fail" and control["outcome"] == "pass",
            "check": case["failures"][0]["check"] if case["failures"] else "",
            "broken": case["outcome"],
            "fixed": control["outcome"],
            "broken_said": _said(case),
            "fixed_said": _said(control),
        }
    return found | {"methods": _methods(broken, fixed) if found["exact"]["caught"] else []}


def is_caught(found: Json) -> bool:
    return any(found[numerics]["caught"] for numerics in NUMERICS)


def _size(case: Json) -> tuple[int, int]:
    return case["ranks"], case["config"].get("resume_at", 0)


def plan(bench: Bench, bug: Bug, most_ranks: int) -> Plan:
    """The smallest cases of the cover that meet the trigger, and then the bug's own."""
    meeting = sorted(bench.listed(bug.trigger, f"{bug.cover}.yaml"), key=_size)
    if any(edit.file.startswith("transformer_engine/") for edit in bug.put_back):
        meeting = [case for case in meeting if case["config"]["te"] != "2.8.0"]  # no edit fits it
    if bug.afterthought:  # the cover may have got it too
        (later,) = bench.listed("ranks > 0", f"{bug.cover}/{bug.afterthought}")
        meeting = [case for case in meeting if case["id"] != later["id"]]
    own = [f"{bug.cover}/{bug.smallest}"] if bug.smallest else []
    allowed = [case["id"] for case in meeting if case["ranks"] <= most_ranks or not own]
    if not allowed + own:
        raise Stopped(f"no case of {bug.cover} meets the trigger of {bug.name}: give it `smallest`")
    return Plan(bug, allowed[: _MOST_CASES - len(own)], own, cover_meets_it=bool(meeting))


def prepare(bench: Bench, plans: list[Plan]) -> None:
    """Runs every bug's first case, with one start of the libraries for all that share them."""
    shared: dict[tuple[Stack, str], list[str]] = defaultdict(list)
    for each in plans:
        for stack in (each.bug.without_it, each.bug.with_it):
            shared[stack, each.bug.cover].append(each.cases[0])
    for (stack, _), cases in shared.items():
        if len(cases) > 1:
            bench.prepare(stack, cases)


def catch(bench: Bench, plan: Plan) -> Json:
    """Of the first case that catches the bug. A miss is told by one that passes without it."""
    tried: list[Json] = []
    for case in plan.cases:
        found = judge(bench.run(plan.bug.with_it, case), bench.run(plan.bug.without_it, case))
        place = {"of_cover": case in plan.of_cover, "cover_meets_it": plan.cover_meets_it}
        tried.append(found | place | {"case": case})
        if is_caught(found):
            return tried[-1]
    return min(tried, key=lambda each: each["exact"]["fixed"] != "pass")


def catches_afterwards(bench: Bench, bug: Bug) -> bool:
    case = f"{bug.cover}/{bug.afterthought}"
    return is_caught(judge(bench.run(bug.with_it, case), bench.run(bug.without_it, case)))


def _has_bug(bench: Bench, bug: Bug, case: str, numerics: str) -> bool | None:
    """None where the case also fails without it."""
    outcome = _by_numerics(bench.run(bug.with_it, case))[numerics]["outcome"]
    if outcome == "pass":
        return False
    is_sound = _by_numerics(bench.run(bug.without_it, case))[numerics]["outcome"] == "pass"
    return True if outcome == "fail" and is_sound else None


def blame(bench: Bench, bug: Bug, found: Json) -> Json:
    """`shrink` is right if its condition selects the same cases of the cover as the trigger.

    The trigger is only our reading of a report, so where the two differ, such cases are run.
    """
    numerics = "exact" if found["exact"]["caught"] else "native"
    case = found["case"] + ("" if numerics == "exact" else ",numerics=native")
    condition = " and ".join(bench.shrink(bug.with_it, case)) or "ranks > 0"

    def only_by(one: str, other: str) -> list[str]:
        listed = bench.listed(f"({one}) and not ({other})", f"{bug.cover}.yaml", found["case"])
        return [each["id"] for each in sorted(listed, key=_size)[:_MOST_DISPUTED]]

    disputed = dict.fromkeys(only_by(condition, bug.trigger), True)
    disputed |= dict.fromkeys(only_by(bug.trigger, condition), False)
    is_borne_out = all(
        _has_bug(bench, bug, each, numerics) == said for each, said in disputed.items()
    )
    return {"condition": condition, "right": not disputed, "borne_out": is_borne_out}
