"""Runs the real harness in a scratch project, with the toy trainer."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest
import yaml

ROOT = Path(__file__).resolve().parents[3]
TOY_TRAINER = Path(__file__).with_name("toy_trainer.py")
BUILD = Path(os.environ.get("FP8CHECK_BUILD_DIR", ROOT / "build"))


class Finished:
    def __init__(self, process, out):
        self.code, self.stdout, self.stderr = process.returncode, process.stdout, process.stderr
        self.text = self.stdout + self.stderr
        self.out = out
        assert self.code in range(6) and "Sanitizer" not in self.stderr, self.text

    def __repr__(self):
        return f"exit {self.code}:\n{self.text}"

    @property
    def results(self):
        return json.loads((self.out / "results.json").read_text())

    @property
    def cases(self):
        return {case["id"]: case for case in self.results["cases"]}

    @property
    def outcomes(self):
        return {name: case["outcome"] for name, case in self.cases.items()}

    def log(self, case, index=0, phase=0):
        return (self.out / self.cases[case]["phases"][phase]["logs"][index]).read_text()


class Project:
    def __init__(self, path):
        self.path = path
        self.harness = os.environ.get("FP8CHECK_SANITIZED_HARNESS", str(BUILD / "bin/fp8check"))
        kept = {k: v for k, v in os.environ.items() if k != "CI" and not k.startswith("GITHUB_")}
        self.env = kept | {
            "CUDA_VISIBLE_DEVICES": "",
            "FP8CHECK_PYTHON": sys.executable,
            "FP8CHECK_LOCK_DIR": str(path / "locks"),
            "TOY_PROJECT": str(path),  # marks the processes of this test
        }

    def write(self, name, text):
        path = self.path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def case_file(self, name="toy", fault=None, trainer=None, **fields):
        """cases/NAME.yaml. `fault` is (condition, misbehaviour); `trainer` adds to the manifest."""
        manifest = {
            "name": "toy",
            "command": ["{python}", "-S", str(TOY_TRAINER)],
            "baseline": [{"set": {"tp": 1, "dp": 1}}],
            "env": {"TOY_FAULT": {"when": fault[0], "value": fault[1]}} if fault else {},
        } | (trainer or {})
        content = {
            "trainer": manifest,
            "tier": "L0",
            "config": {"steps": 4, "numerics": "exact"} | fields.pop("config", {}),
            "matrix": {"tp": [1, 2], "dp": [1, 2]},
            "golden": False,
            "timeout": 120,
        } | fields
        return self.write(f"cases/{name}.yaml", yaml.safe_dump(content, sort_keys=False))

    def _command(self, arguments, env):
        return {
            "args": [self.harness, *map(str, arguments)],
            "cwd": self.path,
            "env": self.env | (env or {}),
            "text": True,
        }

    def __call__(self, *arguments, env=None, **options):
        """Runs `fp8check ARGUMENTS` to its end."""
        command = self._command(arguments, env)
        process = subprocess.run(**command, capture_output=True, timeout=600, **options)
        given = "--out" in arguments
        out = arguments[arguments.index("--out") + 1] if given else "fp8check-out/latest"
        return Finished(process, (self.path / out).resolve())

    def start(self, *arguments, env=None, **options):
        command = self._command(arguments, env)
        return subprocess.Popen(
            **command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, **options
        )

    def processes(self):
        """The command lines, by id, of the live processes that this test started."""
        found = {}
        for entry in Path("/proc").glob("[0-9]*"):
            try:
                if f"TOY_PROJECT={self.path}".encode() in (entry / "environ").read_bytes().split(
                    b"\0"
                ):
                    found[int(entry.name)] = (entry / "cmdline").read_text()
            except OSError:
                continue
        return found

    @staticmethod
    def wait_until(condition, seconds=120):
        deadline = time.monotonic() + seconds
        while not (value := condition()):
            assert time.monotonic() < deadline, "it never happened"
            time.sleep(0.02)
        return value

    def drop_sanitizers(self):
        self.harness = str(BUILD / "bin/fp8check")

    def commit(self):
        """Makes the project a checkout, with all its files in a new commit."""
        git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        for words in (["init"], ["add", "."], ["commit", "--allow-empty", "--message=test"]):
            subprocess.run([*git, *words], cwd=self.path, check=True, capture_output=True)

    def fake_gpus(self, count):
        """Puts an nvidia-smi first on PATH that lists this many H100s."""
        rows = "".join(f"echo 'GPU-{i}{i}, NVIDIA H100, 9.0, 81559, 580.1'\n" for i in range(count))
        self.write("bin/nvidia-smi", "#!/bin/sh\n" + rows).chmod(0o755)
        self.env["PATH"] = f"{self.path / 'bin'}:{self.env['PATH']}"
        del self.env["CUDA_VISIBLE_DEVICES"]


@pytest.fixture
def project(tmp_path):
    folder = tmp_path / "projet é"  # spaces and accents must work everywhere
    folder.mkdir()
    project = Project(folder)
    yield project
    project.wait_until(lambda: not project.processes(), 30)
