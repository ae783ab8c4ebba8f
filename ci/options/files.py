"""Which files are generated, wholly or in part, and the tables of the docs."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

from options import cpp, manifest
from options.declaration import BadDeclaration, Declaration, Option, read_declaration

_BEGIN = "Generated from reference/config/options.toml by ci/generate-options"
_END = "End of what is generated"


def _row(option: Option) -> str:
    mark = " ‡" if option.twin else " †" if option.baseline else ""
    default = f"`{manifest.flow(option.default)}`" if option.default != "" else ""
    words = ", ".join(f"`{word}`" for word in option.values)
    limit = f"at most {option.max}" if option.max is not None else ""
    values = f"any of {words}" if option.flags else words or limit
    idle = f"`{option.idle}`" if option.idle else ""
    return f"| `{option.name}`{mark} | {default} | {values} | {option.help} | {idle} |"


def _tables(declaration: Declaration) -> Iterator[str]:
    for section, options in groupby(declaration.keys, lambda option: option.section):
        yield f"\n### {section}\n\n| key | default | values | meaning | ignored if |"
        yield "|---|---|---|---|---|"
        yield from map(_row, options)
    yield "\n### Refused combinations\n\n| refused if | remedy |\n|---|---|"
    yield from (f"| `{rule.when}` | {rule.remedy} |" for rule in manifest.listed_rules(declaration))
    yield "\n"


def _with_part(path: Path, comment: str, part: str) -> str:
    """The file's text, with `part` between its two marking comments."""
    begin, end = (comment.format(mark) + "\n" for mark in (_BEGIN, _END))
    before, _, rest = path.read_text(encoding="utf-8").partition(begin)
    _, found, after = rest.partition(end)
    if not found:
        raise BadDeclaration(f"{path} must have these two lines:\n{begin}{end}")
    return before + begin + part + end + after


def generated_files(root: Path) -> dict[Path, str]:
    """The text that each file must have."""
    folder = root / "reference/config"
    declaration = read_declaration((folder / "options.toml").read_text(encoding="utf-8-sig"))
    runner, page = root / "runners/reference.yaml", root / "docs/reference.md"
    return {
        folder / "options.h": cpp.header(declaration),
        folder / "rules.cpp": cpp.rules(declaration),
        root / "schemas/reference-case.schema.json": manifest.schema(declaration),
        runner: _with_part(runner, "# {}", manifest.sections(declaration)),
        page: _with_part(page, "<!-- {} -->", "\n".join(_tables(declaration))),
    }
