"""Trains a small decoder under FSDP1, or with no wrapper."""

from __future__ import annotations

import contextlib
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed import checkpoint, fsdp
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp.sharded_grad_scaler import ShardedGradScaler
from torch.distributed.fsdp.wrap import ModuleWrapPolicy

from fp8check.trainers import small_gpt
from fp8check.trainers.common import run_case


def shard(case: SimpleNamespace, model: torch.nn.Module, device: torch.device) -> torch.nn.Module:
    is_hybrid = case.sharding == "hybrid_shard"
    layers = ModuleWrapPolicy({small_gpt.layer_class(case)})
    dtype = small_gpt.DTYPES[case.precision]
    return fsdp.FullyShardedDataParallel(
        model,
        sharding_strategy=fsdp.ShardingStrategy[case.sharding.upper()],
        device_mesh=init_device_mesh(device.type, (2, case.dp // 2)) if is_hybrid else None,
        auto_wrap_policy=layers if case.wrap_layers else None,
        mixed_precision=None if case.precision == "fp32" else fsdp.MixedPrecision(dtype),
        cpu_offload=fsdp.CPUOffload(case.offload),
        backward_prefetch=fsdp.BackwardPrefetch.BACKWARD_PRE if case.prefetch else None,
        forward_prefetch=case.prefetch,
        use_orig_params=case.orig_params,
        device_id=device,
    )


def state_of(model: torch.nn.Module, optimizer: torch.optim.Optimizer) -> dict[str, Any]:
    return dict(zip(("model", "optim"), get_state_dict(model, optimizer), strict=True))


def train(case: SimpleNamespace, device: torch.device) -> None:
    model: Any = small_gpt.with_recomputation(case, small_gpt.make_model(case)).to(device)
    if case.sharding != "off":
        model = shard(case, model, device)
    optimizer = small_gpt.make_optimizer(case, model)
    scaler = ShardedGradScaler(device.type, 2.0**case.scale_power, enabled=case.precision == "fp16")
    folder, first_step = Path(case.scratch), 1
    if case.load:
        state = state_of(model, optimizer)
        checkpoint.load(state, checkpoint_id=folder / "weights")  # type: ignore[attr-defined]
        set_state_dict(
            model, optimizer, model_state_dict=state["model"], optim_state_dict=state["optim"]
        )
        scaler.load_state_dict(torch.load(folder / "scaler"))
        first_step += case.resume_at
    for step in range(first_step, (case.save_at or case.steps) + 1):
        batches = small_gpt.microbatches(case, step, dist.get_rank())
        for tokens in batches:
            is_local = case.no_sync and tokens is not batches[-1]
            with model.no_sync() if is_local else contextlib.nullcontext():
                loss = small_gpt.loss_of(model, tokens.to(device))
                scaler.scale(loss / len(batches)).backward()
        scaler.unscale_(optimizer)
        if case.clip and case.sharding != "off":
            model.clip_grad_norm_(case.clip)
        elif case.clip:
            torch.nn.utils.clip_grad_norm_(model.parameters(), case.clip)
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
    if case.save_at:
        state = state_of(model, optimizer)
        checkpoint.save(state, checkpoint_id=folder / "weights")  # type: ignore[attr-defined]
        if dist.get_rank() == 0:
            torch.save(scaler.state_dict(), folder / "scaler")


def main() -> None:
    run_case(train)


if __name__ == "__main__":
    main()
