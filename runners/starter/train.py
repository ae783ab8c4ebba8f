"""An ordinary data-parallel script, to stand in for yours. It knows nothing of fp8check."""

import argparse
import os

import torch
import torch.distributed as dist
from torch import nn

GLOBAL_BATCH = 16


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--steps", type=int, default=5)
    steps = parser.parse_args().steps

    device = torch.device("cpu")
    if torch.cuda.is_available():
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")

    layers = nn.Sequential(nn.Linear(32, 64), nn.GELU(), nn.Linear(64, 32))
    model = nn.parallel.DistributedDataParallel(layers.to(device))
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
    for step in range(1, steps + 1):
        # Every rank draws the whole batch and takes its share, so the data fits any layout.
        batch = torch.randn(GLOBAL_BATCH, 32, generator=torch.Generator().manual_seed(step))
        inputs = batch.chunk(dist.get_world_size())[dist.get_rank()].to(device)
        loss = nn.functional.mse_loss(model(inputs), inputs)
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
