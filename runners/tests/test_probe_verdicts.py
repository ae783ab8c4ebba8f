"""The harness's verdicts on probed scripts that are right, and on ones with one fault each."""

TRAINER = """
import os, sys
import torch, torch.distributed as dist
from torch import nn

mode, scratch, first, last = *sys.argv[1:3], *map(int, sys.argv[3:])
dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
torch.manual_seed(rank if mode == "apart" else 0)
net = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 4))
net.register_buffer("seen", torch.zeros(()))
model = nn.parallel.DistributedDataParallel(net, init_sync=False, broadcast_buffers=False)
optimizer = torch.optim.SGD(net.parameters(), lr=0.1, momentum=0.9, dampening=0.1)
scaler = torch.amp.GradScaler("cpu")
schedule = torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)
holders = (net, optimizer, scaler, schedule)
if first > 1:
    for holder, state in zip(holders, torch.load(f"{scratch}/state")):
        holder.load_state_dict(state)
    if mode == "forgets":
        optimizer.state.clear()
for step in range(first, last + 1):
    x = torch.randn(8, 4, generator=torch.Generator().manual_seed(step)).chunk(world)[rank]
    net.seen += len(x) * (1 if mode == "unreduced" else world)
    scaler.scale(nn.functional.mse_loss(model(x), x)).backward()
    if step == 2:
        net[0].bias.grad.fill_(torch.inf)
    if mode == "last" and world > 1 and step == 4:
        optimizer.param_groups[0]["lr"] = 1.0
    scaler.step(optimizer)
    scaler.update()
    schedule.step()
    optimizer.zero_grad()
if rank == 0 and first == 1:
    torch.save([holder.state_dict() for holder in holders], f"{scratch}/state")
dist.barrier()
dist.destroy_process_group()
"""
CASES = """
trainer:
  command: ["{python}", train.py, "{mode}", "{scratch}", "{from}", "{to}"]
  worker: ["{python}", -m, fp8check.worker]
  probe: true
  phases:
    - {name: train, when: resumes, set: {to: 3}, last_step: 3}
    - {name: resume, when: resumes, set: {from: 4}}
  baseline: {set: {dp: 1}}
  twin: {set: {resumes: off}}
tier: L0
golden: off
config: {steps: 4, from: 1, to: 4, numerics: exact}
include:
  - {mode: right, dp: 2, resumes: on}
  - {mode: apart, dp: 2, resumes: off}
  - {mode: unreduced, dp: 2, resumes: off}
  - {mode: last, dp: 2, resumes: off}
  - {mode: forgets, dp: 1, resumes: on}
"""


def test_each_fault_fails_its_own_check_and_a_right_script_passes(harness):
    harness.write("train.py", TRAINER)
    harness.write("cases.yaml", CASES)
    cases = harness.run("cases.yaml", "--device", "cpu", expect=1).values()
    failed = {
        case["config"]["mode"]: {failure["check"] for failure in case["failures"]} for case in cases
    }
    assert failed == {
        "right": set(),
        "apart": {"replicas"},
        "unreduced": {"baseline"},
        "last": {"baseline"},
        "forgets": {"twin", "update"},
    }
