"""The model, data and optimizer behind the keys of `runners/_small-gpt.yaml`."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import (
    CheckpointWrapper,
    checkpoint_wrapper,
)

from fp8check.trainers.common import global_batch
from fp8check.trainers.torchao_model import Block, Decoder

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
BUCKET = 100_000  # elements; DeepSpeed's default would fill gigabytes
_RECIPES = {"current": "tensorwise", "rowwise": "rowwise"}


class Samples(torch.utils.data.Dataset[torch.Tensor]):
    """Those of all steps, in order."""

    def __init__(self, case: SimpleNamespace) -> None:
        self.tokens = torch.cat([global_batch(case, step + 1) for step in range(case.steps)])

    def __len__(self) -> int:
        return len(self.tokens)

    def __getitem__(self, index: int) -> torch.Tensor:
        return self.tokens[index]


def make_model(case: SimpleNamespace, *, converts: bool = True) -> Decoder:
    """If it `converts`, its layers are in FP8 where the case asks for that."""
    torch.manual_seed(case.seed)
    model = Decoder(case)
    if case.tied:
        model.head.weight = model.embedding.weight
    if converts and case.fp8 != "off":
        from torchao.float8 import convert_to_float8_training

        convert_to_float8_training(model.layers, config=torchao_config(case))
    return model


def with_recomputation(case: SimpleNamespace, model: Decoder) -> Decoder:
    """After tensor parallelism and zero.Init, which cannot see through the wrapper."""
    for index in range(case.layers if case.recompute else 0):
        model.layers[index] = checkpoint_wrapper(model.layers[index])
    return model


def layer_class(case: SimpleNamespace) -> type[torch.nn.Module]:
    """What FSDP is to wrap."""
    return CheckpointWrapper if case.recompute else Block


def torchao_config(case: SimpleNamespace, **options: bool) -> Any:
    from torchao.float8 import Float8LinearConfig

    config = Float8LinearConfig.from_recipe_name(_RECIPES[case.fp8])
    return dataclasses.replace(config, emulate=case.device == "cpu", **options)


def make_optimizer(case: SimpleNamespace, model: torch.nn.Module) -> torch.optim.Optimizer:
    """Two groups, as most trainers have. Both decay, since FSDP1 may merge them."""
    named = list(model.named_parameters())
    groups = [[each for name, each in named if ("norm" in name) == is_norm] for is_norm in (0, 1)]
    held = [{"params": group} for group in groups if group]
    return torch.optim.AdamW(held, lr=case.lr, weight_decay=0.1, foreach=False)


def zero_config(stage: int) -> dict[str, Any]:
    """For a library that fills DeepSpeed's batch sizes in."""
    sizes = dict.fromkeys(("reduce_bucket_size", "allgather_bucket_size"), BUCKET)
    batch = ("train_batch_size", "train_micro_batch_size_per_gpu", "gradient_accumulation_steps")
    return {"zero_optimization": {"stage": stage, **sizes}, **dict.fromkeys(batch, "auto")}


def micro_batch(case: SimpleNamespace) -> int:
    return int(case.global_batch // (case.dp * case.accum))


def microbatches(case: SimpleNamespace, step: int, dp_rank: int) -> list[torch.Tensor]:
    return list(global_batch(case, step).split(micro_batch(case))[dp_rank :: case.dp])


def loss_of(model: Callable[[torch.Tensor], torch.Tensor], tokens: torch.Tensor) -> torch.Tensor:
    logits = model(tokens[:, :-1]).float().flatten(0, 1)
    return torch.nn.functional.cross_entropy(logits, tokens[:, 1:].flatten())
