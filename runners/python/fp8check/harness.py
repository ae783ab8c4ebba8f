"""Calls the harness on behalf of the pytest plugin. All expanding and judging happens there."""

from __future__ import annotations

import fcntl
import itertools
import json
import os
import signal
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, BinaryIO

from fp8check.command import find_harness, harness_environment
from fp8check.processes import ending_with_parent

Case = dict[str, Any]

PASSED, FAILED, NOTHING_RAN = 0, 1, 5  # the exit codes that sum up verdicts

_FORMAT_VERSION = 1
_POLL_SECONDS = 0.05
_STOP_SECONDS = 30
_LINES_SHOWN = 20


class HarnessError(Exception):
    """The harness refused its input or ended early. The message is its own."""


def list_cases(files: Path | Sequence[Path], options: Sequence[str]) -> list[Case]:
    targets = [files] if isinstance(files, Path) else files
    done = subprocess.run(
        [find_harness(os.environ), "list", "--json", *options, *targets],
        env=harness_environment(os.environ),
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        check=False,
    )
    if done.returncode == NOTHING_RAN:
        return []
    if done.returncode != PASSED:
        raise HarnessError(done.stderr.strip() or f"`fp8check list` {_ending(done.returncode)}")
    return list(_parse(done.stdout)["cases"])


def merge(folders: Sequence[str], out: Path) -> tuple[str, bool]:
    """The report of these runs as one, and whether it keeps their passes from counting."""
    done = subprocess.run(
        [find_harness(os.environ), "report", *folders, "--out", out],
        env={**harness_environment(os.environ), "FP8CHECK_ANNOTATE": "off"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
        check=False,
    )
    if done.returncode not in (PASSED, FAILED, NOTHING_RAN):
        return done.stdout.strip(), True
    results = _parse((out / "results.json").read_text(encoding="utf-8"))
    return done.stdout.strip(), bool(results.get("files_not_compared"))


def target(file: Path, case_id: str) -> str:
    """The argument that selects this case of this file, from any working folder."""
    if "/" not in case_id:  # the file has no matrix
        return str(file)
    return f"{str(file.parent).replace('%', '%25').replace('=', '%3D')}/{case_id}"


class Run:
    """One `fp8check run`, followed through its results.json while it works."""

    def __init__(self, arguments: Sequence[str], out: Path) -> None:
        harness = find_harness(os.environ)
        self.out, self._log = _claim(out)
        self.is_strict = False
        self.files_not_compared: list[str] = []
        self._cases: dict[str, Case] = {}
        self._version = self._results_version()  # an earlier run's results are not ours
        self._process = subprocess.Popen(
            [harness, "run", *arguments, "--out", self.out],
            env=harness_environment(os.environ),
            stdin=subprocess.DEVNULL,
            stdout=self._log,
            stderr=subprocess.STDOUT,
            preexec_fn=ending_with_parent(),
        )

    def result(self, case_id: str) -> Case:
        """Waits for the case's verdict."""
        while True:
            status = self._process.poll()
            self._read_results()
            case = self._cases.get(case_id)
            if case is not None and case["outcome"] != "not-run":
                return case
            if case is None and status in (PASSED, FAILED, NOTHING_RAN) and self._cases:
                raise HarnessError(
                    "fp8check left this case out: select cases with pytest's options, and set keys "
                    "with --fp8check-set, not in --fp8check-args"
                )
            if status is not None:
                raise HarnessError(f"no verdict, since {self.describe_ending()}")
            time.sleep(_POLL_SECONDS)

    def wait(self) -> int:
        status = self._process.wait()
        self._read_results()
        return status

    def stop(self) -> None:
        """As Ctrl-C: the harness stops its ranks, and writes its reports."""
        self._process.send_signal(signal.SIGINT)
        try:
            self._process.wait(_STOP_SECONDS)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()

    def release_folder(self) -> None:
        self._log.close()

    def output(self) -> str:
        return Path(self._log.name).read_text(encoding="utf-8", errors="replace").strip()

    def describe_ending(self) -> str:
        last_lines = self.output().splitlines()[-_LINES_SHOWN:]
        return "\n".join([f"fp8check {_ending(self.wait())}", *last_lines])

    def _results_version(self) -> tuple[int, int, int] | None:
        try:
            status = (self.out / "results.json").stat()
        except FileNotFoundError:
            return None
        return status.st_ino, status.st_mtime_ns, status.st_size

    def _read_results(self) -> None:
        version = self._results_version()
        if version not in (None, self._version):
            self._version = version
            results = _parse((self.out / "results.json").read_text(encoding="utf-8"))
            self._cases = {case["id"]: case for case in results["cases"]}
            self.is_strict = results.get("strict", False)
            self.files_not_compared = results.get("files_not_compared", [])


def _claim(wanted: Path) -> tuple[Path, BinaryIO]:
    """A folder whose verdicts are no other pytest's, and its log, which is locked while open."""
    wanted.parent.mkdir(parents=True, exist_ok=True)
    others = (wanted.with_name(f"{wanted.name}.{number}") for number in itertools.count(2))
    out = wanted
    while True:
        log = out.with_name(f"{out.name}.log").open("ab")
        try:
            fcntl.flock(log, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            log.close()
            out = next(others)
        else:
            log.truncate(0)
            return out, log


def _ending(status: int) -> str:
    return f"was killed by signal {-status}" if status < 0 else f"exited {status}"


def _parse(text: str) -> dict[str, Any]:
    document: dict[str, Any] = json.loads(text)
    if document["version"] > _FORMAT_VERSION:
        raise HarnessError("the harness is newer than this plugin: install them from one package")
    return document
