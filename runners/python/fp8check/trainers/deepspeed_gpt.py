"""Trains a small decoder in DeepSpeed's engine."""

from __future__ import annotations

import contextlib
from types import SimpleNamespace
from typing import Any

import deepspeed
import torch

from fp8check.trainers import small_gpt
from fp8check.trainers.common import run_case


def engine_config(case: SimpleNamespace) -> dict[str, Any]:
    size = case.bucket
    zero = {
        "stage": case.zero,
        "overlap_comm": case.overlap,
        "contiguous_gradients": case.contiguous_gradients,
        "reduce_scatter": case.reduce_scatter,
        "round_robin_gradients": case.round_robin,
        **dict.fromkeys(("reduce_bucket_size", "allgather_bucket_size", "sub_group_size"), size),
        "stage3_prefetch_bucket_size": size,
        "stage3_param_persistence_threshold": case.hidden,  # the norms' weights stay gathered
    }
    if case.offload:
        zero["offload_optimizer"] = {"device": "cpu"}
    return {
        "train_batch_size": case.global_batch,
        "gradient_accumulation_steps": case.accum,
        "gradient_clipping": case.clip,
        "bf16": {"enabled": case.precision == "bf16"},
        "fp16": {"enabled": case.precision == "fp16", "initial_scale_power": case.scale_power},
        "data_types": {"grad_accum_dtype": "fp32" if case.fp32_gradients else None},
        "zero_optimization": zero,
        "zero_force_ds_cpu_optimizer": False,
    }


def train(case: SimpleNamespace, device: torch.device) -> None:
    config = engine_config(case)
    deepspeed.init_distributed(case.transport)
    with contextlib.ExitStack() as stack:
        if case.zero_init:
            stack.enter_context(deepspeed.zero.Init(config_dict_or_path=config))
        model = small_gpt.make_model(case)
    optimizer = small_gpt.make_optimizer(case, small_gpt.with_recomputation(case, model))
    engine, *_ = deepspeed.initialize(model=model, optimizer=optimizer, config=config)
    if case.load:
        engine.load_checkpoint(case.scratch)
    for step in range(engine.global_steps + 1, (case.save_at or case.steps) + 1):
        batches = small_gpt.microbatches(case, step, engine.global_rank)
        for tokens in batches:
            if case.manual_boundary:
                engine.set_gradient_accumulation_boundary(tokens is batches[-1])
            engine.backward(small_gpt.loss_of(engine, tokens.to(device)))
            if tokens is batches[-1] or not case.manual_boundary:
                engine.step()
    if case.save_at:
        engine.save_checkpoint(case.scratch)


def main() -> None:
    run_case(train)


if __name__ == "__main__":
    main()
