"""A model trained by a Megatron optimizer, placed by the sharded state of its checkpoints."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from fp8check.errors import ProbeError, UnsupportedError
from fp8check.placement import Placement
from fp8check.probe.layout import Boxes, Piece, fragment_pieces, pieces
from fp8check.probe.pytorch_source import completed_steps


@dataclass(frozen=True)
class _Master:
    parameter: torch.Tensor
    weight: torch.Tensor
    start: int | None = None  # of a distributed optimizer's flat fragment, within the parameter


class MegatronSource:
    def __init__(self, chunks: Sequence[torch.nn.Module], optimizer: Any) -> None:
        self.modules = [_unwrap(chunk) for chunk in chunks]
        self.layout: dict[torch.Tensor, Boxes] = {}
        for module in self.modules:
            self.layout |= _read_layout(module)
        self.optimizers = [leaf.optimizer for leaf in _leaves(optimizer)]
        self._masters = [master for leaf in _leaves(optimizer) for master in _read_masters(leaf)]

    def masters(self) -> Iterator[Piece]:
        for master in self._masters:
            yield from self._pieces(master, master.weight)
        for parameter in self._frozen():
            yield from pieces(parameter, self.layout[parameter])

    def copies(self) -> Iterator[Piece]:
        for parameter, boxes in self.layout.items():
            if parameter.requires_grad and not _is_quantized(parameter):
                yield from pieces(parameter, boxes)

    def initial_pieces(self) -> Iterator[Piece]:
        """Every tensor that holds initial weights, once. An fp32 model is its own master."""
        for master in self._masters:
            if not _shares_memory(master.weight, master.parameter):
                yield from self._pieces(master, master.weight)
        for parameter, boxes in self.layout.items():
            values = parameter.dequantize() if _is_quantized(parameter) else parameter
            yield from pieces(values, boxes)
            if values is not parameter:
                parameter.copy_(values)

    def gradients(self) -> Iterator[Piece]:
        for master in self._masters:
            if master.weight.grad is not None:
                yield from self._pieces(master, master.weight.grad)

    def completed_steps(self) -> int:
        return completed_steps(self.optimizers)

    def _frozen(self) -> list[torch.Tensor]:
        return [parameter for parameter in self.layout if not parameter.requires_grad]

    def _pieces(self, master: _Master, data: torch.Tensor) -> Iterator[Piece]:
        boxes = self.layout[master.parameter]
        if master.start is None:
            return pieces(data, boxes)
        return fragment_pieces(data, master.start, boxes)


def is_megatron_optimizer(optimizer: object) -> bool:
    return any(base.__name__ == "MegatronOptimizer" for base in type(optimizer).__mro__)


def _is_quantized(parameter: torch.Tensor) -> bool:
    return any(base.__name__ == "QuantizedTensor" for base in type(parameter).__mro__)


def _shares_memory(weight: torch.Tensor, parameter: torch.Tensor) -> bool:
    if _is_quantized(parameter):
        return False
    return weight.untyped_storage().data_ptr() == parameter.untyped_storage().data_ptr()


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


def _read_masters(optimizer: Any) -> Iterator[_Master]:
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
                yield _Master(parameter, fragment, start)
        return
    low = [parameter for group in getattr(optimizer, "float16_groups", []) for parameter in group]
    parameter_of = {parameter.main_param: parameter for parameter in low}
    for weight in optimizer.get_parameters():
        yield _Master(parameter_of.get(weight, weight), weight)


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
