"""Lightning and DeepSpeed each divide the loss by the count of accumulated batches."""

from __future__ import annotations

import os
import sys
from unittest import mock

import no_gpu
import torch

os.environ |= {"DS_ACCELERATOR": "cpu", "LOCAL_RANK": "0"}

import deepspeed
from lightning.pytorch import LightningModule
from lightning.pytorch.loops.optimization.automatic import ClosureResult
from lightning.pytorch.plugins import DeepSpeedPrecision


def shows_bug() -> bool:
    """Lightning's Trainer refuses DeepSpeed on a CPU, so this makes its calls."""
    vars(sys.modules["deepspeed.comm.torch"])["build_shm_op"] = lambda: None
    model, module = torch.nn.Linear(1, 1, bias=False), LightningModule()
    config = {"train_micro_batch_size_per_gpu": 1, "gradient_accumulation_steps": 2}
    optimizer = torch.optim.Adam(model.parameters())
    engine, *_ = deepspeed.initialize(model=model, optimizer=optimizer, config=config)
    module.trainer = mock.Mock(model=engine)
    for _ in range(2):
        loss = ClosureResult.from_training_step_output(engine(torch.ones(1)).sum(), 2).closure_loss
        assert loss is not None
        DeepSpeedPrecision("32-true").backward(loss, module, optimizer)
    assert model.weight.grad is not None
    print(f"the mean of two gradients of 1: {float(model.weight.grad)}")
    return float(model.weight.grad) != 1


no_gpu.reproduce(shows_bug)
