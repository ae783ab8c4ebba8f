"""What the trainers share: the case's config, the process group and the data."""

from __future__ import annotations

import os
from collections.abc import Callable
from types import SimpleNamespace

import torch
import torch.distributed as dist

from fp8check.probe.settings import read_config


def run_case(train: Callable[[SimpleNamespace, torch.device], None]) -> None:
    case = read_case()
    train(case, join_ranks(case))
    dist.barrier()
    dist.destroy_process_group()


def read_case() -> SimpleNamespace:
    return SimpleNamespace(**read_config(os.environ))


def join_ranks(case: SimpleNamespace) -> torch.device:
    if case.device == "cpu":
        dist.init_process_group("gloo")
        return torch.device("cpu")
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
    torch.cuda.set_device(device)
    dist.init_process_group(case.transport)
    return device


def global_batch(case: SimpleNamespace, step: int) -> torch.Tensor:
    """[global_batch, seq + 1] tokens. Each sample counts upwards by a stride of its own."""
    generator = torch.Generator().manual_seed(case.seed * 1_000_003 + step)
    starts = torch.randint(case.vocab, (case.global_batch, 1), generator=generator)
    strides = torch.randint(1, 4, (case.global_batch, 1), generator=generator)
    tokens: torch.Tensor = (starts + strides * torch.arange(case.seq + 1)) % case.vocab
    return tokens


def microbatches(case: SimpleNamespace, step: int, dp_rank: int) -> list[torch.Tensor]:
    """This rank's share of a step's microbatches, which are the same in every layout."""
    return list(global_batch(case, step).split(case.micro_batch)[dp_rank :: case.dp])
