"""The tables of docs/real-bugs.md, as Markdown."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from faults.core import Json
from faults.table import METHODS, mark, share, table
from real_bugs.chosen import Bug
from real_bugs.scoring import NUMERICS, is_caught

_Answer = Callable[[Json], bool | None]


def _passes_when_fixed(found: Json) -> bool:
    return all(found[numerics]["fixed"] == "pass" for numerics in NUMERICS)


def _by_method(method: str) -> _Answer:
    return lambda found: method in found["methods"]


_ROWS: dict[str, _Answer] = {
    "caught in `exact` or `native`": is_caught,
    "caught in `native` alone": lambda found: found["native"]["caught"],
    "caught, with the mends and cases that followed a miss": lambda found: found["caught_today"],
    "caught by a case of the shipped cover": lambda found: is_caught(found) and found["of_cover"],
    "the case passes without the bug, in both": _passes_when_fixed,
    **{f"caught by the {method}": _by_method(method) for method in METHODS},
    "`shrink` names the trigger": lambda found: found.get("blame", {}).get("right"),
    "or the cases on which the two differ bear `shrink` out": lambda found: found.get(
        "blame", {}
    ).get("borne_out"),
}


def summary(bugs: list[Bug], measured: dict[str, Json]) -> Iterator[str]:
    """A bug that was not run counts in the first row only."""
    groups = [[bug for bug in bugs if bug.held_out == wanted] for wanted in (False, True)]
    results = [[measured[bug.name] for bug in group if bug.name in measured] for group in groups]
    yield from table(
        ("", "open to tuning", "held out"),
        ("run, of those chosen", *(share(bug.name in measured for bug in g) for g in groups)),
        *((row, *(share(map(ask, each)) for each in results)) for row, ask in _ROWS.items()),
    )


def _outcome(found: Json) -> str:
    if found["caught"]:
        return str(found["check"])
    return "**missed**" if found["fixed"] == "pass" else f"**{found['fixed']} without it**"


def _trigger_mark(blame: Json) -> str:
    return "closer" if blame.get("borne_out") and not blame["right"] else mark(blame.get("right"))


def details(bugs: list[Bug], measured: dict[str, Json]) -> Iterator[str]:
    def row(bug: Bug) -> tuple[str, ...]:
        marks = " ‡" * bug.held_out + " †" * bool(bug.put_back) + " §" * bug.met_before
        found = measured.get(bug.name)
        if found is None:
            return (bug.source, bug.summary + marks, "not run", "", "", "", bug.not_run)
        return (
            bug.source,
            bug.summary + marks,
            *(_outcome(found[numerics]) for numerics in NUMERICS),
            " ".join(METHODS[method] for method in found["methods"]),
            _trigger_mark(found.get("blame", {})),
            bug.note + " A later case catches it." * found.get("afterwards", False),
        )

    titles = ("report", "bug", "`exact`", "`native`", "methods", "trigger", "")
    yield from table(titles, *map(row, bugs))
