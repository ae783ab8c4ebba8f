"""Applies a fault's edits to the core's sources.

An edit names a function and not a file, and its text is matched token by token. So it outlives
moved files, new formatting and comments, and any change outside the few tokens that it names.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

_TOKEN = re.compile(r"""//[^\n]*|/\*.*?\*/|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|\w+|\S""", re.DOTALL)
_CLOSING = {"(": ")", "{": "}"}
_BEFORE_BODY = (")", "}", "const", "override")


class LostAnchor(Exception):
    """The code no longer has, exactly once, what an edit names."""


@dataclass(frozen=True)
class Edit:
    function: str  # as its definition spells it
    code: str
    at: str = ""  # start or end of its body, or above it
    before: str = ""  # or one of these three: tokens that the function has once
    after: str = ""
    replace: str = ""

    def __post_init__(self) -> None:
        places = [place for place in (self.at, self.before, self.after, self.replace) if place]
        if len(places) != 1 or self.at not in ("", "start", "end", "above"):
            raise TypeError(
                f"an edit of `{self.function}` needs one of `before`, `after`, `replace`, "
                "or `at` with start, end or above"
            )


def _tokens(text: str) -> list[re.Match[str]]:
    return [token for token in _TOKEN.finditer(text) if not token[0].startswith(("//", "/*"))]


class _Source:
    def __init__(self, text: str) -> None:
        self.text = text
        self.tokens = _tokens(text)
        self.words = [token[0] for token in self.tokens]

    def runs(self, text: str, within: range) -> list[range]:
        """Where the tokens of `text` stand."""
        wanted = [token[0] for token in _tokens(text)]
        firsts = (index for index in within if self.words[index] == wanted[0])
        size = len(wanted)
        return [range(at, at + size) for at in firsts if self.words[at : at + size] == wanted]

    def closing(self, opening: int) -> int:
        bracket, depth = self.words[opening], 0
        for index in range(opening, len(self.words)):
            depth += (self.words[index] == bracket) - (self.words[index] == _CLOSING[bracket])
            if depth == 0:
                return index
        raise LostAnchor(f"a `{bracket}` is never closed")

    def definitions(self, name: str) -> Iterator[tuple[int, int]]:
        """The token at which the name starts, and the brace that opens the body."""
        owner, _, own = name.rpartition("::")
        follows = ("{", "const", "override", ":") if owner == own else ("{", "const", "override")
        for run in self.runs(f"{name}(", range(len(self.words))):
            body = self.closing(run[-1]) + 1
            if self.words[body] not in follows:
                continue
            while self.words[body] != "{" or self.words[body - 1] not in _BEFORE_BODY:
                body = (self.closing(body) if self.words[body] in _CLOSING else body) + 1
            yield run[0], body

    def span(self, edit: Edit, name: int, body: int) -> tuple[int, int]:
        """The characters that the edit's code takes the place of."""
        end = self.closing(body)
        if edit.at:
            above = max(index for index in range(name) if self.words[index] in "{};")
            last = {"above": above, "start": body, "end": end - 1}[edit.at]
            return (self.tokens[last].end(),) * 2
        text = edit.before or edit.after or edit.replace
        runs = self.runs(text, range(name, end))
        if len(runs) != 1:
            raise LostAnchor(f"`{edit.function}` has `{text}` {len(runs)} times, not once")
        first, after = self.tokens[runs[0][0]].start(), self.tokens[runs[0][-1]].end()
        return (after if edit.after else first, first if edit.before else after)


class Sources:
    """The core's .cpp files. Headers are left alone, so that a fault recompiles one file or two."""

    def __init__(self, core: Path) -> None:
        files = (file for file in core.rglob("*.cpp") if core / "tests" not in file.parents)
        self._sources = {file: _Source(file.read_text(encoding="utf-8")) for file in files}

    def edited(self, edits: Sequence[Edit]) -> dict[Path, str]:
        """The new text of each file that they change."""
        changes: list[tuple[int, int, Path, str]] = []
        for edit in edits:
            found = [
                (*source.span(edit, *definition), file, edit.code)
                for file, source in self._sources.items()
                for definition in source.definitions(edit.function)
            ]
            if len(found) != 1:
                raise LostAnchor(f"`{edit.function}` is defined {len(found)} times, not once")
            changes += found
        texts: dict[Path, str] = {}
        for first, after, file, code in sorted(changes, reverse=True):
            text = texts.get(file, self._sources[file].text)
            texts[file] = f"{text[:first]}\n{code}\n{text[after:]}"
        return texts
