"""Holds what the harness said of a fault against what the fault is known to do."""

from __future__ import annotations

import re
from dataclasses import dataclass

from faults.core import L1, Core, Json
from faults.planted import Fault

# A second layout or an override of precision reaches the same code under other keys. Conditions
# are compared on the cases without them, unless the true trigger names one or has no other cases.
_DETOURS = {
    "resume_[tpd]p": "resume_tp + resume_pp + resume_dp == 0",
    "fake_quant": "fake_quant == off and fp8_off_gemms == off and current_tensors == off",
}


@dataclass(frozen=True)
class Verdict:
    fault: Fault
    failed: int
    strays: list[str]  # cases outside the trigger that fail, and not only through their baselines
    checks: list[str]  # the one that the report leads with comes first
    blamed: str  # after `shrink`
    blame_is_right: bool
    tier_blame_is_right: bool
    step_is_right: bool
    tensor_is_right: bool | None  # None where the fault corrupts no tensor of the record first
    methods: Json
    native: Json

    @property
    def caught(self) -> bool:
        return self.failed > 0

    @property
    def caught_without_goldens(self) -> bool:
        return any(check != "golden" for check in self.checks)


def meeting(core: Core, condition: str) -> set[str]:
    if condition not in core.selections:
        listed = core.listed(*L1, "--filter", condition)
        core.selections[condition] = {case["id"] for case in listed}
    return core.selections[condition]


def _judged(core: Core, fault: Fault) -> set[str]:
    plain = [text for key, text in _DETOURS.items() if not re.search(key, fault.condition)]
    direct = meeting(core, " and ".join(["ranks > 0", *plain]))
    return direct if direct & meeting(core, fault.condition) else meeting(core, "ranks > 0")


def selected(core: Core, fault: Fault, condition: str) -> set[str]:
    return meeting(core, condition) & _judged(core, fault)


def blamed_by(shrunk: Json) -> str:
    return " and ".join(shrunk.get("trigger", []))


def is_the_trigger(core: Core, fault: Fault, condition: str, among: set[str] | None = None) -> bool:
    """It selects the same cases as the trigger, or as one of its alternatives."""
    judged = _judged(core, fault) if among is None else _judged(core, fault) & among
    cases = meeting(core, condition) & judged if condition else set()
    truths = (meeting(core, truth) & judged for truth in (fault.condition, *fault.trigger))
    return bool(cases) and cases in truths


def _step_of(failure: Json) -> int:
    """A crash is reported with the last step that the rank finished, if any."""
    is_crash = failure["check"] == "completed" and "role" not in failure
    return int(failure.get("step", 0)) + is_crash


def judge(fault: Fault, core: Core, tier: Json, shrunk: Json, native: Json) -> Verdict:
    failure = tier.get("failure", {})
    blamed = blamed_by(shrunk)
    outside = selected(core, fault, f"not ({fault.condition})")
    place = failure.get("tensor") or failure.get("role", "")
    return Verdict(
        fault=fault,
        failed=len(tier["failed"]),
        strays=sorted(outside.intersection(tier["failed"]).difference(tier.get("blocked", []))),
        checks=sorted(tier["checks"], key=lambda check: check != failure.get("check")),
        blamed=blamed,
        blame_is_right=is_the_trigger(core, fault, blamed),
        tier_blame_is_right=bool(failure) and is_the_trigger(core, fault, tier["blamed"][0]),
        step_is_right=bool(failure)
        and _step_of(failure) in fault.first_steps(tier["example"]["config"]),
        tensor_is_right=bool(re.search(fault.tensor, place)) if fault.tensor else None,
        methods=tier["methods"],
        native=native,
    )
