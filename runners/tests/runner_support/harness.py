"""Runs the real harness, and pytest with the plugin, as a user would."""

import json
import os
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

from runner_support.records import Record

RUNNERS = Path(__file__).resolve().parents[2]
PACKAGE = RUNNERS / "python" / "fp8check"
_PYTEST = ("pytest", "-p", "fp8check.pytest_plugin")


class Harness:
    def __init__(self, build, folder):
        self.build = build
        self.folder = folder
        inherited = [str(PACKAGE.parent), os.environ.get("PYTHONPATH", "")]
        self.env = {
            **{k: v for k, v in os.environ.items() if k not in ("CI", "GITHUB_ACTIONS")},
            "FP8CHECK_BUILD_DIR": str(build),
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
            "FP8CHECK_HOME": str(RUNNERS.parent),
            "PYTHONPATH": os.pathsep.join(filter(None, inherited)),
        }

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))
        return path

    def __call__(self, *arguments):
        return self._python("fp8check", *arguments)

    def pytest(self, *arguments):
        return self._python(*_PYTEST, *arguments)

    def start_pytest(self, *arguments):
        return subprocess.Popen(
            [sys.executable, "-m", *_PYTEST, *arguments],
            cwd=self.folder,
            env=self.env,
            stdout=subprocess.DEVNULL,
            # A shell starts its background jobs with Ctrl-C ignored, and children inherit that.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )

    def run(self, *arguments, expect):
        """The cases of results.json, by id."""
        done = self("run", *arguments, "--out", "out")
        assert done.returncode == expect, done.stdout
        return {case["id"]: case for case in self.results()["cases"]}

    def results(self, out="out"):
        return json.loads((self.folder / out / "results.json").read_text())

    def record(self, case):
        return Record(next((self.folder / "out" / case["folder"]).rglob("rank-0.jsonl")).parent)

    def _python(self, module, *arguments):
        return subprocess.run(
            [sys.executable, "-m", module, *map(str, arguments)],
            cwd=self.folder,
            env=self.env,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=900,
        )
