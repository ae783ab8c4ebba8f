"""What every row uses: timed processes, and runs of the harness that must pass."""

from __future__ import annotations

import json
import os
import shutil
import statistics
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
MIB = 1 << 20
GIB = 1 << 30
_SAMPLING_SECONDS = 0.005

Word = str | int | Path


class Failed(Exception):
    """A timed command did not do its work, so its time means nothing."""


class Unavailable(Exception):
    """This machine lacks what the row needs."""


@dataclass(frozen=True)
class Figure:
    text: str
    met: bool


@dataclass(frozen=True)
class Cost:
    seconds: float
    heap: float  # peak bytes of the process itself, without its children or mapped files


def _watch_heap(pid: int, done: threading.Event, samples: list[int]) -> None:
    while not done.wait(_SAMPLING_SECONDS):
        try:
            resident, shared = Path(f"/proc/{pid}/statm").read_text().split()[1:3]
        except OSError:
            return
        samples.append((int(resident) - int(shared)) * os.sysconf("SC_PAGE_SIZE"))


@dataclass(frozen=True)
class Bench:
    programs: Path
    scratch: Path  # the row's own
    runs: int

    @property
    def output(self) -> str:
        """Of the last command."""
        return (self.scratch / "output.log").read_text(errors="replace")

    def write(self, name: str, content: object) -> Path:
        """As JSON, which is also YAML."""
        path = self.scratch / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(content))
        return path

    def time(
        self, *command: Word, status: int = 0, variables: Mapping[str, str] | None = None
    ) -> Cost:
        words = [str(word) for word in command]
        environment = {**_environment(), **(variables or {})}
        done, samples = threading.Event(), [0]
        with (self.scratch / "output.log").open("w") as log:
            started = time.perf_counter()
            with subprocess.Popen(
                words, cwd=ROOT, env=environment, stdout=log, stderr=subprocess.STDOUT
            ) as process:
                threading.Thread(target=_watch_heap, args=(process.pid, done, samples)).start()
            seconds = time.perf_counter() - started
        done.set()
        if process.returncode != status:
            raise Failed(f"`{' '.join(words)}` gave {process.returncode}:\n{self.output[-3000:]}")
        return Cost(seconds, max(samples))

    def harness(self, *arguments: Word, status: int = 0) -> Cost:
        return self.time(self.programs / "fp8check", *arguments, status=status)

    def listed(self, *selection: Word) -> list[dict[str, Any]]:
        self.harness("list", "--json", *selection)
        return list(json.loads(self.output)["cases"])

    def results(self) -> list[dict[str, Any]]:
        """The cases of the last run."""
        return list(json.loads((self.scratch / "out/results.json").read_text())["cases"])

    def run(self, *arguments: Word, cases: int, verb: Sequence[str] = ("run",)) -> Cost:
        """From launch to exit, with checks and reports. Exactly `cases` cases must pass."""
        out = self.scratch / "out"
        shutil.rmtree(out, ignore_errors=True)
        cost = self.harness(*verb, *arguments, "--out", out)
        results = self.results()
        passed = sum(case["outcome"] == "pass" for case in results)
        if not passed == len(results) == cases:
            raise Failed(f"{passed} of {len(results)} cases passed, and {cases} were meant to")
        return cost

    def record_goldens(self, *arguments: Word, cases: int) -> None:
        """So that the timed runs have that check too."""
        self.run(*arguments, cases=cases, verb=("golden", "record"))

    def median(self, measure: Callable[[], Cost]) -> Cost:
        costs = [measure() for _ in range(self.runs)]
        note(", ".join(f"{cost.seconds:.2f} s" for cost in costs))
        return Cost(
            statistics.median(cost.seconds for cost in costs),
            statistics.median(cost.heap for cost in costs),
        )

    def median_run(self, *arguments: Word, cases: int) -> Cost:
        return self.median(lambda: self.run(*arguments, cases=cases))


def note(text: str) -> None:
    print(f"  {text}", file=sys.stderr, flush=True)


def _environment() -> dict[str, str]:
    # Without bytecode a peer's imports take three times as long. Under GitHub Actions, a planted
    # failure would be annotated as a real one.
    kept = {
        name: value
        for name, value in os.environ.items()
        if name != "PYTHONDONTWRITEBYTECODE" and not name.startswith("GITHUB_")
    }
    paths = [os.environ.get("PYTHONPATH"), str(ROOT / "runners/python")]
    return kept | {
        "FP8CHECK_HOME": str(ROOT),
        "FP8CHECK_PYTHON": sys.executable,
        "PYTHONPATH": os.pathsep.join(filter(None, paths)),
    }
