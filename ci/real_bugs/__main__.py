"""The command: which bugs, which stages, and the exit code."""

from __future__ import annotations

import argparse
import json
import os
import shutil
import sys
from pathlib import Path

from faults.core import Json
from faults.planted import Stopped
from faults.workshop import ROOT
from real_bugs import scoring, table
from real_bugs.bench import Bench
from real_bugs.chosen import Bug, load_bugs


def parse_arguments(bugs: list[Bug], build: Path) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="ci/detection real", description="See docs/real-bugs.md.")
    parser.add_argument("names", nargs="*", metavar="NAME", help="a bug or a cover; by default all")
    parser.add_argument("--held-out", action="store_true", help="run the held-out bugs too")
    parser.add_argument("--blame", action="store_true", help="also run `shrink` on each catch")
    parser.add_argument("--ranks", type=int, default=2, help="the most of a cover's case (2)")
    parser.add_argument("--table", action="store_true", help="only print what has been measured")
    parser.add_argument("--work", type=Path, default=build, help="where detection/ is made")
    parser.add_argument("--fresh", action="store_true", help="discard what was measured")
    options = parser.parse_args()
    names = {name for bug in bugs for name in (bug.name, bug.cover)}
    if unknown := [name for name in options.names if name not in names]:
        parser.error(f"there is no bug {unknown[0]}; they are in ci/real_bugs/chosen")
    return options


def _is_chosen(bug: Bug, options: argparse.Namespace) -> bool:
    is_named = not options.names or {bug.name, bug.cover} & set(options.names)
    return bool(is_named) and not bug.not_run and (options.held_out or not bug.held_out)


def _measure(bench: Bench, plan: scoring.Plan, *, with_blame: bool) -> Json:
    bug, found = plan.bug, scoring.catch(bench, plan)
    if with_blame and scoring.is_caught(found):
        found["blame"] = scoring.blame(bench, bug, found)
    if bug.afterthought:
        found["afterwards"] = scoring.catches_afterwards(bench, bug)
    for numerics in scoring.NUMERICS:
        said = "{broken} ({broken_said}); fixed: {fixed} ({fixed_said})".format(**found[numerics])
        print(f"{bug.name}, {numerics}: {said.replace(' ()', '')}", file=sys.stderr, flush=True)
    found["caught_today"] = scoring.is_caught(found) or found.get("afterwards", False)
    for numerics in bug.mended_in:  # a bug that we tuned on would no longer be held out
        found[numerics]["caught"] = False
    return found


def main() -> int:
    """1 if a bug that was run is missed, unless its entry has a note that says why."""
    build = Path(os.environ.get("FP8CHECK_BUILD_DIR", ROOT / "build")).resolve()
    bugs = load_bugs()
    options = parse_arguments(bugs, build)
    work = options.work.resolve() / "detection/real"
    if options.fresh:
        shutil.rmtree(work, ignore_errors=True)
    files = {bug.name: work / f"{bug.name}.json" for bug in bugs}
    chosen = [] if options.table else [bug for bug in bugs if _is_chosen(bug, options)]
    bench = Bench(build / "bin/fp8check", work)
    plans = [scoring.plan(bench, bug, options.ranks) for bug in chosen]
    scoring.prepare(bench, plans)
    for plan in plans:
        found = _measure(bench, plan, with_blame=options.blame)
        files[plan.bug.name].write_text(json.dumps(found, indent=1))
    measured = {name: json.loads(file.read_text()) for name, file in files.items() if file.exists()}
    print(*table.summary(bugs, measured), "", *table.details(bugs, measured), sep="\n")
    return int(not all(bug.note or scoring.is_caught(measured[bug.name]) for bug in chosen))


if __name__ == "__main__":
    try:
        sys.exit(main())
    except Stopped as stop:
        print(f"ci/detection: {stop}", file=sys.stderr)
        sys.exit(3)
