"""Verdicts on a script as people write it: epochs, a shuffled loader, dropout and sums by hand."""

TRAINER = """
import sys
import torch, torch.distributed as dist
from torch import nn
from torch.utils import data
from torch.utils.checkpoint import checkpoint

mode, scratch, recomputes, first, last = *sys.argv[1:3], *map(int, sys.argv[3:])
dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
torch.manual_seed(7)
samples = torch.randn(12, 8)

class Net(nn.Sequential):
    def forward(self, x):
        if not recomputes:
            return super().forward(x)
        restores = mode != "redraws"
        return checkpoint(super().forward, x, use_reentrant=False, preserve_rng_state=restores)

dropout = nn.Dropout(0.0 if mode in ("same_samples", "reshuffles") else 0.2)
net = Net(nn.Linear(8, 32), dropout, nn.Linear(32, 8))
optimizer = torch.optim.AdamW(net.parameters(), lr=0.01)
torch.manual_seed(rank)
sampler = data.RandomSampler(samples)
if world > 1 or mode == "forgets":
    share = 0 if mode == "same_samples" else rank
    seed = rank if mode == "own_orders" else 42
    sampler = data.DistributedSampler(samples, world, share, seed=seed)
batches = data.BatchSampler(sampler, 2, drop_last=False)
if first > 0:
    weights, moments, generator = torch.load(f"{scratch}/{rank}")
    net.load_state_dict(weights)
    optimizer.load_state_dict(moments)
    if mode not in ("forgets", "reshuffles"):
        torch.set_rng_state(generator)
    elif mode == "reshuffles":
        torch.rand(1)
turns = 2 // world
for epoch in range(first, last):
    if hasattr(sampler, "set_epoch") and mode != "one_order":
        sampler.set_epoch(epoch)
    for turn, x in enumerate(data.DataLoader(samples, batch_sampler=batches), 1):
        (net(x) - x).square().mean().sqrt().backward()  # so each microbatch must be the same
        if turn % turns == 0:
            for parameter in net.parameters():
                dist.all_reduce(parameter.grad)
                parameter.grad /= turns if mode == "summed" else 2
            optimizer.step()
            optimizer.zero_grad()
    if mode == "stops" and world > 1:
        break
torch.save([net.state_dict(), optimizer.state_dict(), torch.get_rng_state()], f"{scratch}/{rank}")
dist.barrier()
dist.destroy_process_group()
"""
CASES = """
trainer:
  command: ["{python}", train.py, "{mode}", "{scratch}", "{recomputes|1_0}", "{from}", "{to}"]
  worker: ["{python}", -m, fp8check.worker]
  probe: true
  phases:
    - {name: train, when: resumes, set: {to: 1}, last_step: 3}
    - {name: resume, when: resumes, set: {from: 1}}
  baseline: {set: {dp: 1}}
  twin: {set: {resumes: off, recomputes: off}}
tier: L0
golden: off
config: {from: 0, to: 2, numerics: exact, dp: 2, resumes: off, recomputes: off}
include:
  - {mode: right, resumes: on, recomputes: on, steps: 6}
  - {mode: uncounted}
  - {mode: same_samples}
  - {mode: own_orders}
  - {mode: one_order}
  - {mode: summed}
  - {mode: stops}
  - {mode: redraws, dp: 1, recomputes: on}
  - {mode: forgets, dp: 1, resumes: on, steps: 6}
  - {mode: reshuffles, dp: 1, resumes: on, steps: 6}
"""


def test_a_right_script_passes_unedited_and_each_fault_fails(harness):
    harness.write("train.py", TRAINER)
    harness.write("cases.yaml", CASES)
    results = harness.run("cases.yaml", "--device", "cpu", expect=1).values()
    failures = {case["config"]["mode"]: case["failures"] for case in results}
    assert {mode: {each["check"] for each in found} for mode, found in failures.items()} == {
        "right": set(),
        "uncounted": set(),
        "same_samples": {"baseline"},
        "own_orders": {"completed"},
        "one_order": {"baseline"},
        "summed": {"baseline"},
        "stops": {"baseline"},
        "redraws": {"twin"},
        "forgets": {"twin"},
        "reshuffles": {"twin"},
    }
    assert "ranks 0 and 1 read the same 2 samples" in str(failures["same_samples"])
    assert "in different orders" in str(failures["own_orders"])
    assert "dropout_generator_state" in str(failures["forgets"])
