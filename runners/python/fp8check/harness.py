"""Calls the harness on behalf of the pytest plugin. All expanding and judging happens there."""

from __future__ import annotations

import json
import os
import signal
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fp8check.command import find_harness, harness_environment

Case = dict[str, Any]

_FORMAT_VERSION = 1
_NOTHING_RAN = 5
_POLL_SECONDS = 0.05
_STOP_SECONDS = 30


class HarnessError(Exception):
    """The harness refused its input or ended early. The message is its own."""


def list_cases(file: Path, options: Sequence[str]) -> list[Case]:
    done = subprocess.run(
        [find_harness(os.environ), "list", "--json", *options, str(file)],
        env=harness_environment(os.environ),
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        check=False,
    )
    if done.returncode == _NOTHING_RAN:
        return []
    if done.returncode != 0:
        raise HarnessError(done.stderr.strip() or f"`fp8check list` exited {done.returncode}")
    return list(_parse(done.stdout)["cases"])


class Run:
    """One `fp8check run`, followed through its results.json while it works."""

    def __init__(self, arguments: Sequence[str], out: Path) -> None:
        self.out = out
        self.is_strict = False
        self._log = out.with_name(f"{out.name}.log")
        self._cases: dict[str, Case] = {}
        self._version = self._results_version()  # an earlier run's results are not ours
        out.parent.mkdir(parents=True, exist_ok=True)
        with self._log.open("wb") as log:
            self._process = subprocess.Popen(
                [find_harness(os.environ), "run", *arguments, "--out", str(out)],
                env=harness_environment(os.environ),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
            )

    def result(self, case_id: str) -> Case:
        """Waits for the case's verdict."""
        while True:
            has_ended = self._process.poll() is not None
            self._read_results()
            case = self._cases.get(case_id)
            if case is not None and (has_ended or case["outcome"] != "not-run"):
                return case
            if has_ended:
                status = self._process.returncode
                raise HarnessError(f"fp8check exited {status} without a verdict:\n{self.output()}")
            time.sleep(_POLL_SECONDS)

    def wait(self) -> int:
        return self._process.wait()

    def stop(self) -> None:
        """As Ctrl-C: the harness stops its ranks, and writes its reports."""
        self._process.send_signal(signal.SIGINT)
        try:
            self._process.wait(_STOP_SECONDS)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()

    def output(self) -> str:
        return self._log.read_text(encoding="utf-8", errors="replace").strip()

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


def _parse(text: str) -> dict[str, Any]:
    document: dict[str, Any] = json.loads(text)
    if document["version"] > _FORMAT_VERSION:
        raise HarnessError("the harness is newer than this plugin: install them from one package")
    return document
