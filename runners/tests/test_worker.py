"""The warm worker for Python trainers, through the harness."""

import json

SCRIPT = """
import json, os, signal, sys
import torch
config = json.load(open(os.environ["FP8CHECK_CONFIG"]))
with open("seen", "a") as seen:
    fresh = not hasattr(torch, "left_behind")
    dtype = str(torch.ones(1).dtype)
    print(json.dumps([os.getppid(), sys.argv, __name__, fresh, dtype]), file=seen)
torch.left_behind = True
if config["end"] == "killed":
    os.kill(os.getpid(), signal.SIGKILL)
model = torch.nn.Linear(2, 2)
optimizer = torch.optim.SGD(model.parameters())
model(torch.ones(2)).sum().backward()
optimizer.step()
"""
CASES = """
trainer:
  command: ["{python}", train.py, "{numerics}"]
  worker: ["{python}", -m, fp8check.worker]
  probe: true
tier: L0
golden: off
config: {steps: 1, numerics: exact, end: well}
matrix:
  run: {a: {}, b: {numerics: native}, c: {end: killed}}
"""


def test_runs_share_a_worker_and_nothing_else(harness):
    harness.write("train.py", SCRIPT)
    cases = harness.run(harness.write("warm.yaml", CASES), "--jobs", "1", expect=1)
    assert [case["outcome"] for case in cases.values()] == ["pass", "pass", "fail"]
    assert "SIGKILL" in cases["warm/run=c"]["failures"][0]["message"]
    seen = [json.loads(line) for line in (harness.folder / "seen").read_text().splitlines()]
    assert len({parent for parent, *_ in seen}) < len(seen)
    assert sorted(rest for _, *rest in seen) == [
        [["train.py", "exact"], "__main__", True, "torch.float64"],
        [["train.py", "exact"], "__main__", True, "torch.float64"],
        [["train.py", "native"], "__main__", True, "torch.float32"],
    ]
