"""Real NCCL ranks that die or hang, and harnesses that are stopped: the GPU must come free.

It needs a GPU that nothing else uses; `ci/gpu-test faults` runs it.
"""

import json
import os
import re
import signal
import subprocess
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif("FP8CHECK_IDLE_GPU" not in os.environ, reason="see ci/gpu-test")

ENDLESS = """
trainer: reference
tier: L0
config: {tp: 2, fp8: delayed, layers: 2, steps: 1000000}
golden: off
stall: 15
"""


def used_mib():
    query = ["nvidia-smi", "--query-gpu=memory.used", "--format=csv,noheader,nounits"]
    return sum(map(int, subprocess.check_output(query, text=True).split()))


def has_trained(out):
    return any(re.search(r'"step": ?3', path.read_text()) for path in out.rglob("rank-1.jsonl"))


def rank_1(project):
    def is_rank_1(pid):
        return b"RANK=1" in Path(f"/proc/{pid}/environ").read_bytes().split(b"\0")

    (pid,) = filter(is_rank_1, project.processes())
    return pid


@pytest.mark.parametrize(
    ("victim", "blow", "code", "words"),
    [
        ("rank", signal.SIGKILL, 1, ["rank 1", "SIGKILL"]),
        ("rank", signal.SIGSTOP, 1, ["stalled", "rank"]),
        ("harness", signal.SIGINT, 2, ["INTERRUPTED"]),
        ("harness", signal.SIGKILL, -9, []),
    ],
)
def test_no_gpu_stays_held(project, victim, blow, code, words):
    del project.env["CUDA_VISIBLE_DEVICES"]
    # With no baseline, which would be as endless.
    shipped = Path(project.harness).parents[1] / "share/fp8check/runners/reference.yaml"
    project.write(
        "runners/reference.yaml", re.sub(r"\n(baseline|twin):", r"\nx-\1:", shipped.read_text())
    )
    project.write("cases/endless.yaml", ENDLESS)
    idle, out = used_mib(), project.path / "out"

    harness = project.start("run", "--out", out, "--transport", "nccl", "--cold")
    project.wait_until(lambda: has_trained(out))
    assert used_mib() > idle + 200
    os.kill(rank_1(project) if victim == "rank" else harness.pid, blow)
    output = harness.communicate(timeout=300)[0]

    print(output)
    assert harness.returncode == code and all(word in output for word in words), output
    (case,) = json.loads((out / "results.json").read_text())["cases"]
    assert case["outcome"] == ("fail" if victim == "rank" else "not-run")
    project.wait_until(lambda: not project.processes() and used_mib() <= idle)
