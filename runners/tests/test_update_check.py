"""The `update` check on PyTorch's own optimizers: no false alarm, and each fault is named."""

SCRIPT = """
import json
import os
import sys

import torch
from torch import nn

with open(os.environ["FP8CHECK_CONFIG"]) as file:
    case = json.load(file)
checkpoint, resumes = sys.argv[1] + "/checkpoint.pt", "--resume" in sys.argv
kind, fault = case["kind"], case["fault"]

torch.manual_seed(0)
dtype = torch.bfloat16 if kind == "bf16" else torch.float32
model = nn.Sequential(nn.Linear(32, 96), nn.GELU(), nn.Linear(96, 32)).to(dtype)
unused = nn.Linear(32, 32).to(dtype)
model.register_parameter("sometimes", unused.bias)
optimizer = {
    "adamw": lambda p: torch.optim.AdamW(p, 1e-2, betas=(0.9, 0.9999), weight_decay=0.1),
    "fused": lambda p: torch.optim.AdamW(p, 1e-2, amsgrad=True, fused=True),
    "adam": lambda p: torch.optim.Adam(p, 1e-2, weight_decay=0.1, maximize=True, foreach=True),
    "bf16": lambda p: torch.optim.Adam(p, 1e-2, weight_decay=0.1),
    "sgd": lambda p: torch.optim.SGD(p, 0.1, momentum=0.9, dampening=0.5, weight_decay=0.1),
    "nesterov": lambda p: torch.optim.SGD(p, 0.1, momentum=0.9, nesterov=True),
    "rmsprop": lambda p: torch.optim.RMSprop(p, 1e-3),
    "scaled": lambda p: torch.optim.AdamW(p, 1e-2),
}[kind](model.parameters())
scaler = torch.amp.GradScaler("cpu", enabled=kind == "scaled")
if resumes:
    saved = torch.load(checkpoint)
    model.load_state_dict(saved["model"])
    optimizer.load_state_dict(saved["optimizer"])
    for state in optimizer.state.values() if fault == "moments" else ():
        for name in state.keys() - {"step"}:
            state[name].zero_()

first = case["resume_at"] + 1 if resumes else 1
for step in range(first, (case["steps"] if resumes else case["resume_at"]) + 1):
    optimizer.param_groups[0]["lr"] *= 0.9
    x = torch.randn(16, 32, generator=torch.Generator().manual_seed(step)).to(dtype)
    y = model(x) + (model.sometimes if step in (2, 4, 6) else 0)
    scaler.scale(nn.functional.mse_loss(y, x)).backward()
    if kind == "scaled" and step == 3:
        model[0].weight.grad[0, 0] = float("inf")
    scaler.unscale_(optimizer)
    nn.utils.clip_grad_norm_(model.parameters(), 0.25)
    if fault == "clipped_twice" and step == 4:
        model[2].weight.grad.mul_(0.5)
    scaler.step(optimizer)
    scaler.update()
    optimizer.zero_grad()
    if fault == "changed" and step == 3:
        model[2].bias.data.mul_(0.99)
torch.save({"model": model.state_dict(), "optimizer": optimizer.state_dict()}, checkpoint)
"""

CASES = """
trainer:
  command: ["{python}", train.py, "{scratch}"]
  worker: ["{python}", -m, fp8check.worker]
  probe: true
  phases:
    - {name: train, last_step: resume_at}
    - {name: resume, args: [--resume]}
config: {steps: 6, resume_at: 5}
tier: L0
compare: off
stall: off
"""


def updates(harness, matrix, expect):
    """The result of `update` in each case, by the case's values."""
    harness.write("train.py", SCRIPT)
    harness.write("case.yaml", CASES + matrix)
    results = {}
    for case in harness.run("case.yaml", expect=expect).values():
        key = tuple(case["config"][name] for name in ("kind", "numerics", "fault"))
        results[key] = next(check for check in case["details"] if check["check"] == "update") | {
            "status": case["checks"]["update"],
            "failures": [each for each in case["failures"] if each["check"] == "update"],
        }
    return results


def test_correct_optimizers_pass_with_schedule_clipping_skips_and_resume(harness):
    results = updates(
        harness,
        """
matrix:
  kind: [adamw, fused, adam, bf16, sgd, nesterov, rmsprop, scaled]
  numerics: [native, exact]
  fault: [none]
exclude: ["numerics == exact and not kind in [adam, sgd]"]
""",
        expect=0,
    )
    unknown = results.pop(("rmsprop", "native", "none"))
    assert unknown["status"] == "n/a"
    assert "cannot replay `rmsprop`" in unknown["note"]
    for (kind, _, _), result in results.items():
        steps = "1-2, 4-6" if kind == "scaled" else "1-6"
        assert result["compared"].startswith(f"samples of 5 weights at steps {steps}; whole")
        assert not result.get("not_compared")


def test_faults_show_in_one_run_with_no_baseline(harness):
    results = updates(
        harness,
        """
matrix: {kind: [adamw, bf16, sgd], numerics: [native], fault: [moments, clipped_twice, changed]}
exclude: ["kind != adamw and fault != moments"]
""",
        expect=1,
    )
    firsts = {(kind, fault): result["failures"][0] for (kind, _, fault), result in results.items()}
    for kind in ("adamw", "bf16", "sgd"):
        assert firsts[kind, "moments"]["step"] == 6
        assert "the optimizer's state was lost or reset" in firsts[kind, "moments"]["message"]
    clipped, changed = firsts["adamw", "clipped_twice"], firsts["adamw", "changed"]
    assert (clipped["step"], clipped["tensor"], clipped["role"]) == (4, "2.weight", "grad")
    assert (changed["step"], changed["tensor"], changed["role"]) == (4, "2.bias", "master")
