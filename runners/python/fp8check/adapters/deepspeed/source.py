"""A model in DeepSpeed's engine: where each of its optimizers keeps masters and gradients."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import torch
import torch.distributed as dist

from fp8check.adapters.pytorch.source import buffers_of, weight_names
from fp8check.errors import UnsupportedError
from fp8check.probe.adapter import Adapter
from fp8check.probe.layout import (
    Boxes,
    LayoutRule,
    Piece,
    boxes_by_rule,
    gathered,
    pieces,
)
from fp8check.probe.source import Buffer, Master, Source


def has_optimizer(engine: Any) -> bool:
    kinds = {type(each).__name__ for each in (engine.optimizer, _innermost(engine.optimizer))}
    return kinds.isdisjoint({"NoneType", "DummyOptim", "DeepSpeedZeRoOffload"})


class DeepSpeedSource(Source):
    def __init__(self, adapters: Sequence[Adapter], engine: Any, rule: LayoutRule | None) -> None:
        _require_placeable(engine)
        self.engine = engine
        self._rule = rule
        wrapper, names = engine.optimizer, weight_names([engine.module])
        layout = {parameter: self._boxes(name, parameter) for parameter, name in names.items()}
        trained = list(_masters(wrapper, engine.module))
        frozen = layout.keys() - _trained_parameters(wrapper, engine.module)
        masters = trained + [master for key in layout if key in frozen for master in _as_is(key)]
        inner = (_innermost(wrapper), getattr(wrapper, "backup_optimizer", None))
        optimizers = [each for each in inner if each is not None]
        super().__init__(adapters, [engine.module], optimizers, layout, masters)
        self._trained = {master.weight for master in trained}
        # By flat master, where a gradient is not attached to it until it has been clipped.
        self._detached_gradients = dict(
            zip(
                getattr(wrapper, "fp32_groups_flat_partition", ()),
                getattr(wrapper, "fp32_groups_gradient_flat_partition", ()),
                strict=True,
            )
        )

    def masters_in(self, weights: Sequence[torch.Tensor] | None = None) -> list[Master]:
        """Those that the flat `weights` hold. By default, all that are trained."""
        wanted = self._trained if weights is None else set(weights)
        return [master for master in self.masters if master.weight in wanted]

    def read_gradient(self, master: Master) -> torch.Tensor | None:
        if master.weight.grad is None and master.weight in self._detached_gradients:
            return master.part(self._detached_gradients[master.weight])
        gradient = super().read_gradient(master)
        return gradient.to_dense() if gradient is not None and gradient.is_sparse else gradient

    def copies(self) -> Iterator[Piece]:
        if self.optimizers[0] is not self.engine.optimizer:
            for parameter in self.layout:
                yield from self._working_copies(parameter) if parameter.requires_grad else ()

    def buffers(self) -> Iterator[Buffer]:
        return buffers_of(self.modules, self._rule)

    def completed_steps(self) -> int:
        return int(self.engine.global_steps)

    def gradient_factor(self) -> int:
        return int(self.engine.dp_world_size)

    def held(self, parameter: torch.Tensor) -> Iterator[Piece]:
        if not _is_partitioned(parameter):
            return super().held(parameter)
        shards = _as_is(parameter)
        return (piece for each in shards for piece in self.pieces(each, each.part(each.weight)))

    def whole_values(self, parameter: Any) -> torch.Tensor:
        if not _is_partitioned(parameter):
            return super().whole_values(parameter)
        group = parameter.ds_process_group
        return gathered(self.held(parameter), parameter.ds_shape, self.engine.device, group)

    def holders(self, parameter: torch.Tensor, masters: Sequence[Master]) -> Iterator[Piece]:
        """In fp32, ZeRO-3's master may be its working copy."""
        own = (piece for each in masters for piece in self.pieces(each, each.part(each.weight)))
        found = (*own, *self._working_copies(parameter))
        return iter({piece.data.data_ptr(): piece for piece in found}.values())

    def _working_copies(self, parameter: torch.Tensor) -> Iterator[Piece]:
        yield from self.held(parameter)
        if _is_partitioned(parameter) and parameter.numel():  # a small one stays gathered
            yield from pieces(parameter, self.layout[parameter])

    def _boxes(self, name: str, parameter: Any) -> Boxes:
        if not _is_partitioned(parameter):
            return boxes_by_rule(self._rule, name, parameter)
        return boxes_by_rule(self._rule, name, torch.empty(parameter.ds_shape, device="meta"))


def _require_placeable(engine: Any) -> None:
    wrapper = engine.optimizer
    limits = {
        "pipeline engine": engine.pipeline_parallelism,
        "expert layers": engine.has_moe_layers,
        "tensor parallelism": engine.mp_world_size > 1,
        "NVMe offload": any(
            getattr(wrapper, name, False) for name in ("swap_optimizer", "params_in_nvme_and_cpu")
        ),
        "ZenFlow": getattr(engine, "zenflow", False),
        "`torch_autocast` in fp16": getattr(wrapper, "torch_autocast_gradscaler", None)
        or getattr(engine, "torch_autocast_z0_gradscaler", None),
    }
    for what, is_used in limits.items():
        if is_used:
            raise UnsupportedError(
                f"the probe cannot follow DeepSpeed's {what}: turn that off, or remove `probe` "
                "and read the trainer's log with `metrics:`"
            )


def _innermost(wrapper: Any) -> Any:
    return vars(wrapper).get("optimizer", wrapper) if wrapper is not None else None


def _is_partitioned(parameter: torch.Tensor) -> bool:
    return getattr(parameter, "ds_tensor", None) is not None


def _as_is(parameter: Any) -> Iterator[Master]:
    """A parameter as its own master."""
    if _is_partitioned(parameter):
        return _in_partitions([parameter], parameter.ds_tensor)
    return iter([Master(parameter, parameter)])


def _trained_parameters(wrapper: Any, model: torch.nn.Module) -> set[torch.Tensor]:
    for name in ("bit16_groups", "bf16_groups", "fp16_groups"):
        if name in vars(wrapper):
            return {parameter for group in getattr(wrapper, name) for parameter in group}
    return set(model.parameters())


def _masters(wrapper: Any, model: torch.nn.Module) -> Iterator[Master]:
    """Each of DeepSpeed's optimizers has its own names for the same things."""
    own = vars(wrapper)
    if "fp32_partitioned_groups_flat" in own:  # ZeRO-3
        for group in zip(own["fp16_groups"], own["fp32_partitioned_groups_flat"], strict=True):
            yield from _in_partitions(*group)
    elif "single_partition_of_fp32_groups" in own:  # ZeRO-1 and ZeRO-2
        names = ("bit16_groups", "single_partition_of_fp32_groups", "real_dp_process_group")
        for weights, flat, ranks in zip(*map(own.__getitem__, names), strict=True):
            yield from _in_flat_buffer(weights, flat, ranks)
    elif "fp32_groups_flat_partition" in own:  # ZeRO-1 in bf16, with fp32 gradients
        names = ("bf16_groups", "fp32_groups_flat_partition", "real_dp_process_group")
        for weights, flat, ranks in zip(*map(own.__getitem__, names), strict=True):
            yield from _in_flat_buffer(weights, flat, ranks)
    elif "fp32_groups_flat" in own:  # 16 bits, under a fused optimizer
        for group in zip(own["fp16_groups"], own["fp32_groups_flat"], strict=True):
            yield from _in_flat_buffer(*group, None)
    elif "fp32_groups" in own:  # 16 bits, under any other
        for group in zip(own["fp16_groups"], own["fp32_groups"], strict=True):
            yield from map(Master, *group)
    elif "optimizer" in own:
        raise UnsupportedError(
            f"the probe does not know where DeepSpeed's {type(wrapper).__name__} keeps its "
            "masters: remove `probe`, and read the trainer's log with `metrics:`"
        )
    else:
        yield from (Master(each, each) for each in model.parameters() if each.is_floating_point())


def _in_flat_buffer(
    parameters: Sequence[torch.Tensor], flat: torch.Tensor, ranks: dist.ProcessGroup | None
) -> Iterator[Master]:
    """The parameters are views of one buffer, which `ranks` cut into equal parts such as `flat`."""
    first = 0 if ranks is None else ranks.rank() * flat.numel()
    for parameter in parameters:
        offset = int(parameter.storage_offset()) - first
        span = slice(max(offset, 0), min(offset + parameter.numel(), flat.numel()))
        if span.start < span.stop:
            yield Master(parameter, flat, span.start - offset, span)


def _in_partitions(parameters: Sequence[Any], flat: torch.Tensor) -> Iterator[Master]:
    """Each parameter is padded and cut into equal parts. `flat` has this rank's part of each."""
    offset = 0
    for parameter in parameters:
        size = parameter.ds_tensor.ds_numel
        start = size * dist.get_rank(parameter.ds_process_group)
        if (count := min(size, parameter.ds_numel - start)) > 0:
            yield Master(parameter, flat, start, slice(offset, offset + count))
        offset += size
