"""The tables of docs/detection.md, as Markdown."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence

from faults.core import Json
from faults.planted import Fault
from faults.verdicts import Verdict

METHODS = {"exit code": "E", "loss band": "L", "gradient bound": "G"}
_SETTINGS = ("regression", "always there")


def table(*rows: Sequence[object]) -> Iterator[str]:
    for number, row in enumerate(rows):
        yield "| " + " | ".join(map(str, row)) + " |"
        if number == 0:
            yield "|---" * len(row) + "|"
    yield ""


def share(answers: Iterable[bool | None]) -> str:
    given = [answer for answer in answers if answer is not None]
    return f"{sum(given)} of {len(given)}"


def mark(answer: bool | None) -> str:
    return "" if answer is None else "yes" if answer else "**no**"


def _checks(checks: list[str]) -> str:
    return ", ".join(checks) or "**missed**"


def _method_letters(verdict: Verdict) -> str:
    """A capital where the method needs no clean code to compare with."""
    return " ".join(
        letter if verdict.methods[method]["always there"] else letter.lower()
        for method, letter in METHODS.items()
        if any(verdict.methods[method].values())
    )


def summary(verdicts: list[Verdict]) -> Iterator[str]:
    yield from table(
        ("caught by", "as a regression", "with no golden"),
        (
            "fp8check",
            share(each.caught for each in verdicts),
            share(each.caught_without_goldens for each in verdicts),
        ),
        (
            "fp8check in `native` alone",
            "",
            share(bool(each.native["checks"]) for each in verdicts),
        ),
        *(
            (method, *(share(each.methods[method][at] for each in verdicts) for at in _SETTINGS))
            for method in METHODS
        ),
    )
    yield from table(
        ("named rightly", "faults"),
        ("the condition, after `shrink`", share(each.blame_is_right for each in verdicts)),
        ("the condition, by the tier alone", share(each.tier_blame_is_right for each in verdicts)),
        ("the first step", share(each.step_is_right for each in verdicts)),
        ("the first tensor", share(each.tensor_is_right for each in verdicts)),
    )


def details(verdicts: list[Verdict]) -> Iterator[str]:
    yield from table(
        (
            "#",
            "fault",
            "cases",
            "checks",
            "`shrink` blames",
            "right",
            "step",
            "tensor",
            "methods",
            "`native`",
        ),
        *(
            (
                each.fault.number,
                each.fault.summary + (" †" if each.fault.nearest else ""),
                each.failed,
                _checks(each.checks),
                f"`{each.blamed}`" if each.blamed else "nothing",
                mark(each.blame_is_right),
                mark(each.step_is_right),
                mark(each.tensor_is_right),
                _method_letters(each),
                _checks(each.native["checks"]),
            )
            for each in verdicts
        ),
    )


def first_catches(found: list[tuple[Fault, Json]]) -> Iterator[str]:
    rows, named = [], []
    for fault, each in found:
        operator = each.get("operator")
        named.append(None if operator is None else bool(re.search(fault.operator, operator)))
        catch = (fault.number, fault.summary, each["tried"], _checks(each["checks"]))
        rows.append((*catch, operator or "", mark(named[-1])))
    yield from table(("#", "fault", "cases run", "checks", "first wrong operator", "right"), *rows)
    yield f"Caught: {share(bool(each['checks']) for _, each in found)}"
    yield f"First wrong operator: {share(named)}"


def triggers(found: list[tuple[Fault, str, bool]]) -> Iterator[str]:
    yield from table(
        ("#", "trigger", "`shrink` blames", "right"),
        *((f.number, f"`{f.condition}`", f"`{blamed}`", mark(right)) for f, blamed, right in found),
    )
    yield f"The trigger is right: {share(right for *_, right in found)}"


def pairs(found: list[tuple[tuple[Fault, Fault], Json]]) -> Iterator[str]:
    yield from table(
        ("faults", "causes", "right"),
        *(
            (
                " and ".join(str(fault.number) for fault in pair),
                "; ".join(f"`{condition}`" for condition in each["blamed"]),
                mark(each["right"]),
            )
            for pair, each in found
        ),
    )
    yield f"Two causes, each right: {share(each['right'] for _, each in found)}"
    yield f"The same with no shrinking: {share(each['inferred_rightly'] for _, each in found)}"


def alarms(batches: dict[str, list[Json]]) -> Iterator[str]:
    yield from table(
        ("`numerics`", "correct configurations", "false alarms"),
        *(
            (
                f"`{numerics}`",
                f"{sum(each['cases'] for each in found):,}",
                sum(len(each["failed"]) for each in found),
            )
            for numerics, found in batches.items()
        ),
    )
