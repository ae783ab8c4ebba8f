"""The emulation of TransformerEngine's kernels, under each supported release. No GPU is needed."""

import json
import os
import subprocess
import sys

import pytest
from runner_support.harness import RUNNERS
from runner_support.kernel_results import DIGESTS, FOLDER, digest, run_calls
from runner_support.packages import package_folder


def with_release(version):
    folders = [RUNNERS / "python", FOLDER, package_folder(f"transformer-engine=={version}")]
    return os.environ | {"PYTHONPATH": os.pathsep.join(map(str, folders)), "OMP_NUM_THREADS": "1"}


@pytest.mark.parametrize("version", ["2.21.0", "2.20.2", "2.8.0"])
def test_the_checks_pass_under_each_release(version):
    checks = sorted(FOLDER.glob("check_*.py"))
    options = ["-q", "-p", "no:cacheprovider", f"--confcutdir={FOLDER}", "-W", "ignore"]
    env = with_release(version) | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    command = [sys.executable, "-m", "pytest", *options, *checks]
    ended = subprocess.run(command, env=env, capture_output=True, text=True)
    assert ended.returncode == 0, ended.stdout + ended.stderr


def test_casts_and_scale_updates_have_the_bits_that_a_gpu_gave(tmp_path):
    real = json.loads(DIGESTS.read_text())
    found = run_calls("native", tmp_path / "results.pt", real, with_release("2.20.2"))
    assert {"casts", "scale_updates"} < real.keys()
    assert {name: result["error"] or digest(result) for name, result in found.items()} == real


SCRIPT = """
import torch
import transformer_engine.pytorch as te
import transformer_engine_torch as tex

model = te.Linear(16, 16)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for step in range(2):
    if CALLS_WHAT_IS_LACKING:
        tex.newton_schulz()
    model(torch.ones(8, 16, device="cuda")).sum().backward()
    optimizer.step()
"""


def test_an_unchanged_script_is_emulated_or_unsupported_by_name(harness):
    harness.write(
        "train.py", "import sys\nCALLS_WHAT_IS_LACKING = sys.argv[1] == 'muon'\n" + SCRIPT
    )
    harness.write(
        "case.yaml",
        """
        trainer:
          command: ["{python}", "{here}/train.py", "{optimizer}"]
          probe: {cpu_for_cuda: true}
          keys: {optimizer: {type: string, default: sgd}, steps: {type: int, default: 2}}
        tier: L0
        compare: off
        stall: 300
        matrix: {optimizer: [sgd, muon]}
        """,
    )
    harness.env["PYTHONPATH"] = with_release("2.21.0")["PYTHONPATH"]
    printed = harness("run", "case.yaml", "--device", "cpu", "--out", "out").stdout
    cases = harness.results()["cases"]
    assert [case["outcome"] for case in cases] == ["pass", "unsupported"], printed
    assert "kernels were emulated" in printed
    assert "lacks transformer_engine_torch.newton_schulz" in json.dumps(cases[1])
