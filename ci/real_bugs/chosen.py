"""The bugs, as the files in chosen/ describe them."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path

import tomllib

from faults.planted import Stopped

_CHOSEN = Path(__file__).with_name("chosen")


@dataclass(frozen=True)
class Edit:
    file: str  # below the folder that holds the package
    replace: str  # which the file has exactly once
    code: str


@dataclass(frozen=True)
class Stack:
    """The libraries of a run, where they are not the manifest's own."""

    releases: tuple[str, ...]
    edits: tuple[Edit, ...] = ()


@dataclass(frozen=True)
class Bug:
    name: str
    source: str  # OWNER/REPOSITORY#NUMBER, or @COMMIT
    summary: str
    cover: str  # a file of runners/cases
    trigger: str
    fixed: list[str]
    broken: list[str] = field(default_factory=list)
    put_back: list[Edit] = field(default_factory=list)  # into `fixed`, in the place of `broken`
    smallest: str = ""  # the keys of a case to run if the cover has none that is small enough
    afterthought: str = ""  # those of one that was chosen after a miss, and so is scored apart
    mended_in: list[str] = field(default_factory=list)  # numerics whose miss led to a mend
    fp8: bool = False
    held_out: bool = False
    met_before: bool = False  # fp8check had run into it before it was chosen
    not_run: str = ""  # why it cannot be run
    note: str = ""  # the cause of a miss, or of a fixed release that fails

    def __post_init__(self) -> None:
        if not self.not_run and bool(self.broken) == bool(self.put_back):
            raise TypeError(f"`{self.name}` needs either `broken` or `put_back`")
        if self.put_back and not self.fp8:
            raise TypeError(f"`{self.name}` is not about FP8, so it needs a `broken` release")

    @property
    def with_it(self) -> Stack:
        return Stack(tuple(self.broken or self.fixed), tuple(self.put_back))

    @property
    def without_it(self) -> Stack:
        return Stack(tuple(self.fixed))


def load_bugs(folder: Path = _CHOSEN) -> list[Bug]:
    bugs = []
    for file in sorted(folder.glob("*.toml")):
        try:
            for name, fields in tomllib.loads(file.read_text(encoding="utf-8-sig")).items():
                edits = [Edit(**edit) for edit in fields.pop("put_back", [])]
                bugs.append(Bug(name, put_back=edits, **fields))
        except (tomllib.TOMLDecodeError, TypeError) as error:
            raise Stopped(f"{file}: {error}. docs/real-bugs.md lists a bug's fields.") from error
    return bugs
