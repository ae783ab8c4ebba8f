"""Trains megatron-core's GPT with its local layers, schedules, buffers and optimizers."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any

import torch
from megatron.core import parallel_state, tensor_parallel
from megatron.core.distributed import (
    DistributedDataParallel,
    DistributedDataParallelConfig,
    finalize_model_grads,
)
from megatron.core.models.gpt import GPTModel
from megatron.core.models.gpt.gpt_layer_specs import get_gpt_layer_local_spec
from megatron.core.optimizer import OptimizerConfig, get_megatron_optimizer
from megatron.core.pipeline_parallel import get_forward_backward_func
from megatron.core.transformer.module import Float16Module
from megatron.core.transformer.transformer_config import TransformerConfig

from fp8check.trainers.common import microbatches, run_case

# Small enough for several buckets in a small model, so that there is something to overlap.
_BUCKET_ELEMENTS = 40_000

_Loss = tuple[torch.Tensor, torch.Tensor, dict[str, torch.Tensor]]


def overlaps(case: SimpleNamespace, kind: str) -> bool:
    applies = {"grad": True, "param": case.dist_opt, "p2p": case.vpp > 1}[kind]
    return bool(applies) if case.overlap == "on" else kind in case.overlap.split("+")


def model_config(case: SimpleNamespace) -> Any:
    recompute = {
        "recompute_granularity": "full",
        "recompute_method": "uniform",
        "recompute_num_layers": 1,
    }
    return TransformerConfig(
        num_layers=case.layers,
        hidden_size=case.hidden,
        num_attention_heads=case.heads,
        gated_linear_unit=case.swiglu,
        activation_func=torch.nn.functional.silu if case.swiglu else torch.nn.functional.gelu,
        hidden_dropout=0.0,
        attention_dropout=0.0,
        bf16=True,
        params_dtype=torch.bfloat16,
        pipeline_dtype=torch.bfloat16,
        tensor_model_parallel_size=case.tp,
        pipeline_model_parallel_size=case.pp,
        virtual_pipeline_model_parallel_size=case.vpp if case.vpp > 1 else None,
        overlap_p2p_comm=overlaps(case, "p2p"),
        batch_p2p_comm=not overlaps(case, "p2p"),
        finalize_model_grads_func=finalize_model_grads,
        **(recompute if case.recompute else {}),
    )


def build_chunk(case: SimpleNamespace, config: Any, chunk: int, device: torch.device) -> Any:
    stage = {"ignore_virtual": case.vpp == 1, "vp_stage": chunk if case.vpp > 1 else None}
    model = GPTModel(
        config,
        get_gpt_layer_local_spec(),
        vocab_size=case.vocab,
        max_sequence_length=case.seq,
        pre_process=parallel_state.is_pipeline_first_stage(**stage),
        post_process=parallel_state.is_pipeline_last_stage(**stage),
        share_embeddings_and_output_weights=True,
        vp_stage=stage["vp_stage"],
    ).to(device)
    for parameter in model.parameters():
        tensor_parallel.set_defaults_if_not_set_tensor_model_parallel_attributes(parameter)
    buffers = DistributedDataParallelConfig(
        grad_reduce_in_fp32=True,
        use_distributed_optimizer=case.dist_opt,
        overlap_grad_reduce=overlaps(case, "grad"),
        overlap_param_gather=overlaps(case, "param"),
        bucket_size=_BUCKET_ELEMENTS,
    )
    return DistributedDataParallel(config, buffers, Float16Module(config, model))


def build_optimizer(case: SimpleNamespace, chunks: list[Any]) -> Any:
    config = OptimizerConfig(
        lr=case.lr,
        weight_decay=0.1,
        clip_grad=1.0,
        bf16=True,
        params_dtype=torch.bfloat16,
        use_distributed_optimizer=case.dist_opt,
        overlap_param_gather=overlaps(case, "param"),
    )
    return get_megatron_optimizer(config, chunks)


def summed_loss(token_losses: torch.Tensor) -> _Loss:
    total = token_losses.float().sum()
    count = torch.tensor(token_losses.numel(), dtype=torch.int, device=total.device)
    return total, count, {"lm loss": total.detach() / count}


def forward(
    batches: Iterator[torch.Tensor], model: Any, *, device: torch.device
) -> tuple[torch.Tensor, Callable[[torch.Tensor], _Loss]]:
    tokens = next(batches).to(device)
    inputs, labels = tokens[:, :-1].contiguous(), tokens[:, 1:].contiguous()
    positions = torch.arange(inputs.shape[1], device=device)
    future = (positions[None, :] > positions[:, None])[None, None]
    return model(inputs, positions.expand_as(inputs), future, labels=labels), summed_loss


def train(case: SimpleNamespace, device: torch.device) -> None:
    parallel_state.initialize_model_parallel(case.tp, case.pp, case.vpp if case.vpp > 1 else None)
    tensor_parallel.model_parallel_cuda_manual_seed(case.seed + 1)
    config = model_config(case)
    chunks = [build_chunk(case, config, chunk, device) for chunk in range(case.vpp)]
    if overlaps(case, "grad"):
        config.no_sync_func = [c.no_sync for c in chunks] if case.vpp > 1 else chunks[0].no_sync
    optimizer = build_optimizer(case, chunks)
    for step in range(1, case.steps + 1):
        for chunk in chunks:
            chunk.zero_grad_buffer()
        optimizer.zero_grad()
        batches = microbatches(case, step, parallel_state.get_data_parallel_rank())
        get_forward_backward_func()(
            forward_step_func=functools.partial(forward, device=device),
            data_iterator=[iter(batches) for _ in chunks],
            model=chunks,
            num_microbatches=len(batches),
            seq_length=case.seq,
            micro_batch_size=case.micro_batch,
        )
        optimizer.step()


def main() -> None:
    run_case(train)


if __name__ == "__main__":
    main()
