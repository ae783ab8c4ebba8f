"""Runs the harness on the shipped case files, with other releases of the libraries."""

from __future__ import annotations

import dataclasses
import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

from faults.core import Json
from faults.planted import Stopped
from faults.workshop import ROOT
from real_bugs.chosen import Stack

_SITE = Path(__file__).with_name("site")
_LOWER_BOUND = re.compile(r'">=[\d.]+[^"]*"')
_ONE_AT_A_TIME = ("--device", "cpu", "--jobs", "1")
_PRESETS = ("context", "optimizer", "tensor", "pipeline", "moe", "dispatch", "checkpoint")
# pip's flags, tried in turn. megatron-core has wheels only for Python 3.12, and DeepSpeed none.
_WAYS_TO_INSTALL = (
    ("--only-binary=:all:",),
    ("--only-binary=:all:", "--python-version=3.12", "--ignore-requires-python"),
    (),
)
# This release compiles a CUDA allocator for inference when imported, unless it has nowhere to.
_VARIABLES = {"megatron-core==0.15.3": {"TORCH_EXTENSIONS_DIR": os.devnull}}


class Bench:
    """What has been run stays in `work`, and is not run again."""

    def __init__(self, harness: Path, work: Path) -> None:
        self._harness = harness
        self._work = work
        self._home = work / "shipped"
        shutil.copytree(
            ROOT / "runners",
            self._home / "runners",
            ignore=shutil.ignore_patterns("python", "tests", "golden"),
            dirs_exist_ok=True,
        )
        # A manifest would refuse the older releases that have the bugs.
        for manifest in (self._home / "runners").glob("*.yaml"):
            manifest.write_text(_LOWER_BOUND.sub('""', manifest.read_text()))
        # Some bugs deadlock, and no step of these small models takes long.
        for cover in (self._home / "runners/cases").glob("megatron-te-*.yaml"):
            cover.write_text(f"{cover.read_text()}stall: 25\n")

    def listed(self, condition: str, *files_or_ids: str) -> list[Json]:
        arguments = ("list", "--json", *map(_path, files_or_ids), "--filter", condition)
        return list(json.loads(self._call(Stack(()), *arguments, accepted=(0, 5)))["cases"])

    def prepare(self, stack: Stack, cases: Iterable[str]) -> None:
        """Runs each in `exact` and `native`. Together, they share workers and baselines."""
        missing = [case for case in dict.fromkeys(cases) if not self._entry(stack, case).exists()]
        if not missing:
            return
        pairs = {case: self._in_both_numerics(case) for case in missing}
        out = self._folder("run", stack, " ".join(missing))
        flags = ("--no-golden", "--no-pinpoint", "--no-strict", "--keep", "100000", *_ONE_AT_A_TIME)
        paths = [_path(each) for pair in pairs.values() for each in pair]
        report = self._call(stack, "run", *paths, *flags, "--out", str(out))
        (out / "report.txt").write_text(report)
        for case, pair in pairs.items():
            self._entry(stack, case).write_text(json.dumps({"out": out.name, "ids": pair}))

    def run(self, stack: Stack, case: str) -> Json:
        """Its results in both numerics, and the folders of their "baselines" below "out"."""
        self.prepare(stack, [case])
        entry = json.loads(self._entry(stack, case).read_text())
        out = self._work / "run" / entry["out"]
        results = json.loads((out / "results.json").read_text())
        own = [each for each in results["cases"] if each["id"] in entry["ids"]]
        runs = [run for run in results["cases"] + results["support"] if "folder" in run]
        baselines = {each["id"]: self._folder_of_baseline(each, runs) for each in own}
        return {"cases": own, "baselines": baselines, "out": out}

    def _folder_of_baseline(self, case: Json, runs: list[Json]) -> str | None:
        """Cases whose presets differ share a baseline's run, under the id of one of them."""

        def options(run: Json) -> Json:
            return {key: value for key, value in run["config"].items() if key not in _PRESETS}

        (wanted,) = self.listed("ranks > 0", case.get("baseline") or case["id"])
        return next((run["folder"] for run in runs if options(run) == options(wanted)), None)

    def shrink(self, stack: Stack, case: str) -> list[str]:
        """The terms of the trigger that `shrink` names."""
        out = self._folder("shrink", stack, case)
        if not (out / "report.txt").exists():
            flags = ("--keep-sizes", *_ONE_AT_A_TIME, "--out", str(out))
            report = self._call(stack, "shrink", _path(case), *flags)
            shutil.rmtree(out / "runs", ignore_errors=True)
            (out / "report.txt").write_text(report)
        file = out / "shrink.json"
        return list(json.loads(file.read_text())["trigger"]) if file.exists() else []

    def _in_both_numerics(self, case: str) -> list[str]:
        return [each["id"] for each in self.listed("ranks > 0", case, f"{case},numerics=native")]

    def _entry(self, stack: Stack, case: str) -> Path:
        return self._folder("run", stack, case).with_suffix(".json")

    def _folder(self, kind: str, stack: Stack, case: str) -> Path:
        return self._work / kind / hashlib.sha256(repr((stack, case)).encode()).hexdigest()[:12]

    def _call(self, stack: Stack, *arguments: str, accepted: tuple[int, ...] = (0, 1, 5)) -> str:
        problems = self._work / f"lost-edit-{os.getpid()}.txt"
        problems.unlink(missing_ok=True)
        releases = (each for release in stack.releases for each in _with_its_needs(release))
        path = [_SITE, *map(self._installed, releases), ROOT / "runners/python"]
        # Under GitHub Actions, a bug that we asked for would be annotated as one of ours.
        kept = {name: value for name, value in os.environ.items() if not name.startswith("GITHUB_")}
        variables = kept | {
            "FP8CHECK_HOME": str(ROOT),
            "FP8CHECK_PYTHON": sys.executable,
            "PYTHONPATH": os.pathsep.join(map(str, path)),
            "PYTHONHASHSEED": "0",  # one warm worker then serves all ranks
            "REAL_BUG_EDITS": json.dumps([dataclasses.asdict(edit) for edit in stack.edits]),
            "REAL_BUG_PROBLEMS": str(problems),
        }
        for release in stack.releases:
            variables |= _VARIABLES.get(release, {})
        command = [str(self._harness), *arguments]
        done = subprocess.run(
            command, cwd=self._home, env=variables, capture_output=True, text=True, check=False
        )
        if problems.exists():
            raise Stopped(f"{problems.read_text()}. Fit the edit to the release.")
        if done.returncode not in accepted:
            raise Stopped(f"`{' '.join(command)}` gave {done.returncode}:\n{done.stderr}")
        return done.stdout

    def _installed(self, release: str) -> Path:
        folder = self._work.with_name("releases") / release.replace("==", "-")
        if folder.exists():
            return folder
        partial = folder.with_name(f"{folder.name}.partial")
        pip = (sys.executable, "-m", "pip", "install", "--no-deps", "--no-compile", release)
        for flags in _WAYS_TO_INSTALL:
            shutil.rmtree(partial, ignore_errors=True)
            command = [*pip, *flags, "--target", str(partial)]
            done = subprocess.run(command, capture_output=True, text=True, check=False)
            if done.returncode == 0:
                return partial.rename(folder)
        raise Stopped(f"pip cannot install {release}:\n{done.stderr[-2000:]}")


def _with_its_needs(release: str) -> list[str]:
    """Transformers 4 refuses the libraries that the tests' release brings."""
    if not release.startswith("transformers==4."):
        return [release]
    minor = int(release.split(".")[1])
    tokenizers = "0.20.3" if minor < 47 else "0.21.4" if minor < 56 else "0.22.1"
    http = ["requests==2.32.5", "charset-normalizer==3.4.4", "urllib3==2.5.0"]
    return [release, f"tokenizers=={tokenizers}", "huggingface-hub==0.36.0", *http]


def _path(case: str) -> str:
    return f"runners/cases/{case}"
