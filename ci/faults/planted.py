"""The faults, as the files in planted/ describe them."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomllib

from faults.edits import Edit, LostAnchor, Sources

_PLANTED = Path(__file__).with_name("planted")


class Stopped(Exception):
    """The benchmark cannot go on; the message says why, and what to do."""


@dataclass(frozen=True)
class Fault:
    name: str
    file: Path
    number: int
    summary: str
    trigger: list[str]  # alternatives, in the harness's expression language
    step: str  # the first that goes wrong, or several: Python over the case's keys
    edits: list[Edit]
    source: str = ""  # the public report, if it is made after one
    tensor: str = ""  # a pattern for what goes wrong first; none for a crash or a NaN
    operator: str = ""  # one for "SITE MODULE", if it changes an activation or a gradient
    nearest: str = ""  # how it differs from the real bug, whose mechanism the core lacks
    streams: bool = False  # it is a fault of side streams or of messages in flight

    def __post_init__(self) -> None:
        for name, kind in (("number", int), ("trigger", list), ("step", str), ("streams", bool)):
            if not isinstance(getattr(self, name), kind):
                raise TypeError(f"`{name}` of `{self.name}` must be of type {kind.__name__}")
        if not self.edits:
            raise TypeError(f"`{self.name}` has no `edits`")

    @property
    def digest(self) -> str:
        return hashlib.sha256(repr(self.edits).encode()).hexdigest()[:16]

    @property
    def condition(self) -> str:
        return " or ".join(f"({term})" for term in self.trigger)

    def first_steps(self, config: Mapping[str, Any]) -> tuple[int, ...]:
        steps = eval(self.step, {"__builtins__": {}}, dict(config))
        return steps if isinstance(steps, tuple) else (steps,)

    def edited(self, sources: Sources) -> dict[Path, str]:
        """The new text of each file that it changes."""
        try:
            return sources.edited(self.edits)
        except LostAnchor as error:
            raise Stopped(
                f"{self.file}: an edit of `{self.name}` no longer applies: {error}. "
                "Fit the edit to the code."
            ) from error


def load_faults(folder: Path = _PLANTED) -> list[Fault]:
    faults: list[Fault] = []
    for file in sorted(folder.glob("*.toml")):
        try:
            entries = tomllib.loads(file.read_text(encoding="utf-8-sig"))
            for name, fields in entries.items():
                edits = [Edit(**edit) for edit in fields.pop("edits", [])]
                faults.append(Fault(name, file, edits=edits, **fields))
        except (tomllib.TOMLDecodeError, TypeError) as error:
            raise Stopped(f"{file}: {error}. docs/detection.md lists a fault's fields.") from error
    return sorted(faults, key=lambda fault: fault.number)
