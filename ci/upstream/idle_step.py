"""Without ZeRO, DeepSpeed's bf16 optimizer decays the masters and counts a step before training."""

from __future__ import annotations

import os
import sys

import no_gpu
import torch

os.environ |= {"DS_ACCELERATOR": "cpu", "LOCAL_RANK": "0"}

import deepspeed

# It would compile an all-reduce that only inference uses.
vars(sys.modules["deepspeed.comm.torch"])["build_shm_op"] = lambda: None


def shows_bug() -> bool:
    model = torch.nn.Linear(4, 4, bias=False)
    torch.nn.init.ones_(model.weight)
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.1, weight_decay=0.5)
    config = {"train_batch_size": 1, "bf16": {"enabled": True}}
    deepspeed.initialize(model=model, optimizer=optimizer, config=config)
    (master,) = optimizer.param_groups[0]["params"]
    count = int(optimizer.state[master].get("step", 0))
    print(f"before any training, weights of 1 have masters of {master.max():.2f}, at step {count}")
    return count > 0


no_gpu.reproduce(shows_bug)
