"""Names and places a model's tensors as its distributed checkpoints do."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch

from fp8check.errors import ProbeError
from fp8check.placement import Placement
from fp8check.probe.layout import Boxes


@dataclass(frozen=True)
class ChunkLayout:
    parameters: dict[torch.Tensor, Boxes]
    buffers: dict[str, Boxes]  # by local name, since a cast puts a new tensor in a buffer's place


def unwrap(chunk: torch.nn.Module) -> torch.nn.Module:
    """Looks through DistributedDataParallel, Megatron-FSDP and Float16Module."""
    inner = getattr(chunk, "module", None)
    return unwrap(inner) if isinstance(inner, torch.nn.Module) else chunk


def read_layout(model: Any) -> ChunkLayout:
    from megatron.core import parallel_state

    metadata = {
        "non_homogeneous_layers": True,  # puts each layer's global number in its keys
        "dp_cp_group": parallel_state.get_data_parallel_group(with_context_parallel=True),
    }
    parameters = {}
    with _without_unused_head(model):
        state = model.sharded_state_dict(metadata=metadata)
        for name, parameter in model.named_parameters():
            if name not in state:
                raise ProbeError(f"{name} is missing from the model's sharded_state_dict()")
            parameters[parameter] = _boxes(state[name])
    buffers = {name: _boxes(state[name]) for name, _ in model.named_buffers() if name in state}
    return ChunkLayout(parameters, buffers)


@contextlib.contextmanager
def _without_unused_head(model: Any) -> Iterator[None]:
    """A last stage with MTP ties its head to its own copy of the embedding.

    Megatron makes a weight for the head all the same, which nothing reads and no other layout has.
    """
    flags = ("share_embeddings_and_output_weights", "mtp_process", "post_process")
    if not all(getattr(model, flag, False) for flag in flags):
        yield
        return
    weight, model.output_layer.weight = model.output_layer.weight, None
    try:
        yield
    finally:
        model.output_layer.weight = weight


def _boxes(entry: Any) -> Boxes:
    shards = entry.build() if hasattr(entry, "build") else [entry]
    return [_place(shard) for shard in (shards.values() if isinstance(shards, dict) else shards)]


def _place(shard: Any) -> Placement:
    """Axes that only the checkpoint has, such as the expert's number, become part of the name."""
    extra = shard.prepend_axis_num
    name = ".".join([shard.key, *map(str, shard.global_offset[:extra])])
    shape, offset = shard.global_shape[extra:], shard.global_offset[extra:]
    return Placement(
        name, tuple(map(int, shape)), tuple(map(int, offset)), tuple(shard.local_shape)
    )
