"""A model trained by a Megatron optimizer, placed by the sharded state of its checkpoints."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import torch

from fp8check.errors import ProbeError, UnsupportedError
from fp8check.placement import Placement
from fp8check.probe.adapter import Adapter
from fp8check.probe.layout import Boxes, Piece, pieces
from fp8check.probe.source import Master, Source


class MegatronSource(Source):
    def __init__(
        self, adapters: Sequence[Adapter], chunks: Sequence[torch.nn.Module], optimizer: Any
    ) -> None:
        modules, leaves = [_unwrap(chunk) for chunk in chunks], list(_leaves(optimizer))
        layout = {key: boxes for module in modules for key, boxes in _read_layout(module).items()}
        masters = [master for leaf in leaves for master in _read_masters(leaf)]
        masters += [Master(key, key) for key in layout if not key.requires_grad]
        super().__init__(adapters, modules, [leaf.optimizer for leaf in leaves], layout, masters)

    def copies(self) -> Iterator[Piece]:
        for parameter, boxes in self.layout.items():
            if parameter.requires_grad and self.read_values(parameter) is parameter:
                yield from pieces(parameter, boxes)


def is_megatron_optimizer(optimizer: object) -> bool:
    return any(base.__name__ == "MegatronOptimizer" for base in type(optimizer).__mro__)


def _unwrap(chunk: torch.nn.Module) -> torch.nn.Module:
    """Looks through DistributedDataParallel and Float16Module."""
    inner = getattr(chunk, "module", None)
    return _unwrap(inner) if isinstance(inner, torch.nn.Module) else chunk


def _leaves(optimizer: Any) -> Iterator[Any]:
    if hasattr(optimizer, "chained_optimizers"):
        for link in optimizer.chained_optimizers:
            yield from _leaves(link)
    elif not getattr(optimizer, "is_stub_optimizer", False):
        yield optimizer


def _read_masters(optimizer: Any) -> Iterator[Master]:
    _refuse_hidden_masters(optimizer)
    if hasattr(optimizer, "gbuf_ranges"):
        groups = zip(
            optimizer.model_float16_groups + optimizer.model_fp32_groups,
            optimizer.shard_fp32_from_float16_groups + optimizer.shard_fp32_groups,
            strict=True,
        )
        for parameters, fragments in groups:
            for parameter, fragment in zip(parameters, fragments, strict=True):
                start = optimizer._get_model_param_range_map(parameter)["param"].start
                yield Master(parameter, fragment, start)
        return
    low = [parameter for group in getattr(optimizer, "float16_groups", []) for parameter in group]
    parameter_of = {parameter.main_param: parameter for parameter in low}
    for weight in optimizer.get_parameters():
        yield Master(parameter_of.get(weight, weight), weight)


def _refuse_hidden_masters(optimizer: Any) -> None:
    owners = (optimizer.config, getattr(optimizer, "ddp_config", None))
    for option in ("use_precision_aware_optimizer", "optimizer_cpu_offload", "use_megatron_fsdp"):
        if any(getattr(owner, option, False) for owner in owners):
            raise UnsupportedError(
                f"with Megatron's {option}, the probe cannot reach the master weights: "
                "turn it off for this case, or use `metrics:` with Megatron's log instead"
            )


def _read_layout(module: Any) -> dict[torch.Tensor, Boxes]:
    # This metadata puts each layer's global number in its keys.
    state = module.sharded_state_dict(metadata=_checkpoint_metadata())
    layout = {}
    for name, parameter in module.named_parameters():
        if name not in state:
            raise ProbeError(f"{name} is missing from the model's sharded_state_dict()")
        entry = state[name]
        shards = entry.build() if hasattr(entry, "build") else [entry]
        shards = list(shards.values()) if isinstance(shards, dict) else shards
        layout[parameter] = [_place(shard) for shard in shards]
    return layout  # type: ignore[return-value]


def _checkpoint_metadata() -> dict[str, object]:
    from megatron.core import parallel_state

    group = parallel_state.get_data_parallel_group(with_context_parallel=True)
    return {"non_homogeneous_layers": True, "dp_cp_group": group}


def _place(shard: Any) -> Placement:
    """Axes that only the checkpoint has, such as the expert's number, become part of the name."""
    extra = shard.prepend_axis_num
    name = ".".join([shard.key, *map(str, shard.global_offset[:extra])])
    shape, offset = shard.global_shape[extra:], shard.global_offset[extra:]
    return Placement(name, tuple(map(int, shape)), tuple(map(int, offset)), shard.local_shape)
