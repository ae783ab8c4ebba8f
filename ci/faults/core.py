"""One build of the core, clean or faulty, and the harness's commands on it."""

from __future__ import annotations

import json
import os
import subprocess
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from faults.planted import Stopped

Json = dict[str, Any]
L1 = ("cases", "--tier", "L1")


@dataclass(frozen=True)
class Core:
    folder: Path  # holds bin/, and all that was measured with it
    home: Path  # the case files, goldens and manifest
    digest: str  # of its edits
    selections: dict[str, set[str]] = field(default_factory=dict)  # of L1, by condition

    def call(self, *arguments: str | Path, accepted: tuple[int, ...] = (0, 1)) -> str:
        # Under GitHub Actions, a planted failure would be annotated as a real one.
        kept = {name: value for name, value in os.environ.items() if not name.startswith("GITHUB_")}
        command = [self.folder / "bin/fp8check", *arguments]
        done = subprocess.run(
            command,
            cwd=self.home,
            env=kept | {"FP8CHECK_HOME": str(self.home)},
            capture_output=True,
            text=True,
            check=False,
        )
        if done.returncode not in accepted:
            words = " ".join(map(str, command))[:500]
            raise Stopped(f"`{words}` gave {done.returncode}:\n{done.stdout[-2000:]}{done.stderr}")
        return done.stdout

    def listed(self, *selection: str | Path) -> list[Json]:
        return list(json.loads(self.call("list", "--json", *selection, accepted=(0, 5)))["cases"])

    def run(self, name: str, *arguments: str | Path) -> Json:
        """Its results, with their folder under "out". What it printed is kept as NAME.txt."""
        out = self.folder / name
        report = self.call("run", *arguments, "--strict", "--out", out)
        (self.folder / f"{name}.txt").write_text(report)
        results: Json = json.loads((out / "results.json").read_text())
        if other := [case for case in results["cases"] if case["outcome"] not in ("pass", "fail")]:
            raise Stopped(f"{other[0]['id']} is {other[0]['outcome']}: see {out}")
        return results | {"out": out}

    def recalled(self, stage: str) -> Json | None:
        file = self.folder / f"{stage}.json"
        stored = json.loads(file.read_text()) if file.exists() else {}
        return stored if stored.get("edits") == self.digest else None

    def once(self, stage: str, measure: Callable[[], Json]) -> Json:
        """A stage that finished is not run again, unless the edits have changed."""
        found = self.recalled(stage)
        if found is None:
            found = {"version": 1, "edits": self.digest, **measure()}
            partial = self.folder / f"{stage}.partial"
            partial.write_text(json.dumps(found, indent=1))
            partial.replace(self.folder / f"{stage}.json")
        return found


def failed_cases(results: Json) -> list[Json]:
    return [case for case in results["cases"] if case["outcome"] == "fail"]


def failed_checks(cases: list[Json]) -> list[str]:
    return sorted({failure["check"] for case in cases for failure in case["failures"]})
