"""Saves and loads as Megatron-LM does: `torch_dist`, or `fsdp_dtensor` under Megatron-FSDP."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from megatron.core import dist_checkpointing, parallel_state
from megatron.core.distributed.fsdp.src.megatron_fsdp import uneven_dtensor
from megatron.core.transformer import fsdp_dtensor_checkpoint

from fp8check.trainers.megatron_gpt.config import is_gated

_State = dict[str, Any]


def save(case: SimpleNamespace, chunks: Sequence[Any], optimizer: Any) -> None:
    Path(_folder(case)).mkdir(exist_ok=True)
    dist.barrier()  # no rank may find another's files in it
    state = _state(case, chunks, optimizer, is_loading=False)
    if case.fsdp:
        dcp.state_dict_saver.save(_as_stored(case, chunks[0], state), checkpoint_id=_folder(case))
    else:
        dist_checkpointing.save(state, _folder(case))


def load(case: SimpleNamespace, chunks: Sequence[Any], optimizer: Any) -> None:
    state = _state(case, chunks, optimizer, is_loading=True)
    if case.fsdp:  # in place
        dcp.state_dict_loader.load(_as_stored(case, chunks[0], state), checkpoint_id=_folder(case))
    else:
        state = dist_checkpointing.load(state, _folder(case))
    for number, chunk in enumerate(chunks):
        chunk.load_state_dict(state[f"model{number}"])
    optimizer.load_state_dict(state["optimizer"])
    cast_masters = getattr(optimizer, "quantize_and_sync_model_params_from_main_params", None)
    if case.fp8_param_gather and cast_masters:  # earlier releases keep a cast of the decoded values
        cast_masters()


def _folder(case: SimpleNamespace) -> str:
    return f"{case.scratch}/checkpoint"


def _state(
    case: SimpleNamespace, chunks: Sequence[Any], optimizer: Any, *, is_loading: bool
) -> _State:
    sharding = "fully_reshardable" if case.resume_tp + case.resume_pp > 0 else "dp_reshardable"
    metadata = {
        "distrib_optim_sharding_type": "fsdp_dtensor" if case.fsdp else sharding,
        "chained_optim_avoid_prefix": True,
        "singleton_local_shards": False,
        "dp_cp_group": parallel_state.get_data_parallel_group(with_context_parallel=True),
    }
    state = {
        f"model{number}": chunk.state_dict_for_save_checkpoint()
        if case.fsdp
        else chunk.module.sharded_state_dict(metadata=metadata)
        for number, chunk in enumerate(chunks)
    }
    return state | {"optimizer": optimizer.sharded_state_dict(state, is_loading, metadata=metadata)}


def _as_stored(case: SimpleNamespace, chunk: Any, state: _State) -> _State:
    """The same tensors, under names that no layout changes."""
    model, optimizer = dict(state["model0"]), dict(state["optimizer"])
    fsdp_dtensor_checkpoint.handle_fp8_extra_state_case(model)
    if is_gated(case):
        model, optimizer = fsdp_dtensor_checkpoint.handle_swiglu_in_state_dict(
            chunk, model, optimizer
        )
    if case.experts:
        model = fsdp_dtensor_checkpoint.handle_experts_in_state_dict(model, case.experts)
    stored = {"model": model, "optimizer": optimizer}
    uneven_dtensor.preprocess_state_dict_for_uneven_dtensor(stored)
    return stored
