"""A model that Megatron's optimizers train: where each of them keeps masters and gradients."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
import torch.distributed as dist

from fp8check.adapters.megatron.activations import token_rows
from fp8check.adapters.megatron.layout import ChunkLayout
from fp8check.probe.adapter import Adapter, OptimizerState
from fp8check.probe.layout import Piece, fragment_pieces, pieces
from fp8check.probe.source import Buffer, Master, Source


class MegatronSource(Source):
    def __init__(
        self,
        adapters: Sequence[Adapter],
        layouts: Mapping[torch.nn.Module, ChunkLayout],
        optimizer: Any,
    ) -> None:
        self._layouts = layouts
        # A microbatch's tokens and samples, where the samples' numbers are known.
        self.batch_shape: tuple[int, int] | None = None
        leaves = list(_leaves(optimizer))
        layout = {key: boxes for each in layouts.values() for key, boxes in each.parameters.items()}
        held = (master for leaf in leaves for master in self._read_masters(leaf))
        masters = [master for master in held if master.parameter in layout]
        masters += [Master(frozen, frozen) for frozen in layout if not frozen.requires_grad]
        super().__init__(
            adapters, list(layouts), [leaf.optimizer for leaf in leaves], layout, masters
        )

    def read_gradient(self, master: Master) -> torch.Tensor | None:
        """A precision-aware optimizer steps bf16 weights, whose `grad` could not be fp32."""
        decoupled: torch.Tensor | None = getattr(master.weight, "decoupled_grad", None)
        return master.weight.grad if decoupled is None else decoupled

    def read_optimizer(
        self, optimizer: Any, group: Mapping[str, Any], master: Master
    ) -> OptimizerState:
        """The offloaded optimizer hands copies of the weights to optimizers of its own."""
        if not _is_offloaded(optimizer):
            return super().read_optimizer(optimizer, group, master)
        copy = optimizer.param_to_inner_param[master.weight]
        inner, own_group = next(
            (inner, own_group)
            for inner in optimizer.sub_optimizers
            for own_group in inner.param_groups
            if any(copy is held for held in own_group["params"])
        )
        # It copies its own group's settings over the inner one's as it steps.
        state = super().read_optimizer(inner, {**own_group, **group}, replace(master, weight=copy))
        return replace(state, master=copy)

    def copies(self) -> Iterator[Piece]:
        for parameter, boxes in self.layout.items():
            if parameter.requires_grad and not is_quantized(parameter):
                yield from pieces(parameter, boxes)

    def buffers(self) -> Iterator[Buffer]:
        for module, layout in self._layouts.items():
            for name, boxes in layout.buffers.items():
                yield Buffer(module.get_buffer(name), boxes)

    def token_rows(self, values: torch.Tensor, microbatch: int) -> torch.Tensor | None:
        """Megatron's activations are [tokens, samples, ...]."""
        from megatron.core import parallel_state

        if self.batch_shape is None or values.dim() < 3 or values.size(1) != self.batch_shape[1]:
            return None
        length, samples = values.shape[:2]
        own = self.batch_shape[0] // parallel_state.get_context_parallel_world_size()
        if own not in (length, length * parallel_state.get_tensor_model_parallel_world_size()):
            return None
        return token_rows(length, samples, microbatch, is_split=length < own)

    def accumulated_gradient(self, parameter: torch.Tensor) -> torch.Tensor | None:
        is_fused = getattr(parameter, "grad_added_to_main_grad", False)
        return getattr(parameter, "main_grad", None) if is_fused else None

    def completed_steps(self) -> int:
        """Megatron-LM's iteration includes the steps that loss scaling skipped."""
        arguments = getattr(sys.modules.get("megatron.training.global_vars"), "_GLOBAL_ARGS", None)
        iteration = getattr(arguments, "iteration", None)
        return super().completed_steps() if iteration is None else int(iteration)

    def gradient_factor(self) -> int:
        """Each rank divides its loss by its own count of tokens, unless the loss is per token."""
        from megatron.core import parallel_state

        model: Any = self.modules[0]
        if model.config.calculate_per_token_loss:
            return 1
        return int(parallel_state.get_data_parallel_world_size(with_context_parallel=True))

    def holders(self, parameter: torch.Tensor, masters: Sequence[Master]) -> Iterator[Piece]:
        # A quantized fragment is a view of the parameter.
        yield from super().holders(
            parameter, [master for master in masters if not is_quantized(master.weight)]
        )
        yield from self._offloaded_copies(masters)

    def _offloaded_copies(self, masters: Sequence[Master]) -> Iterator[Piece]:
        offloaded: list[Any] = list(filter(_is_offloaded, self.optimizers))
        for optimizer in offloaded:
            for master in masters:
                copy = optimizer.param_to_inner_param.get(master.weight, master.weight)
                if copy is not master.weight:
                    yield from self.pieces(master, copy)

    def _read_masters(self, optimizer: Any) -> Iterator[Master]:
        if hasattr(optimizer, "gbuf_ranges"):
            return _fragments(optimizer)
        low = [weight for group in getattr(optimizer, "float16_groups", []) for weight in group]
        parameter_of = {parameter.main_param: parameter for parameter in low}
        return (Master(parameter_of.get(each, each), each) for each in optimizer.get_parameters())


class FsdpSource(MegatronSource):
    """Between uses a parameter has no memory. Each rank keeps a fragment, and a master for it."""

    def __init__(
        self,
        adapters: Sequence[Adapter],
        layouts: Mapping[torch.nn.Module, ChunkLayout],
        optimizer: Any,
        buffers: Sequence[Any],
    ) -> None:
        self._buffers = buffers
        self._groups = {
            parameter: group
            for buffer in buffers
            for group in buffer.parameter_groups
            for parameter in group.params
        }
        super().__init__(adapters, layouts, optimizer)

    def read_values(self, tensor: torch.Tensor) -> torch.Tensor:
        """A parameter is put together from its masters, over the ranks that hold them."""
        if tensor not in self._groups:
            return super().read_values(tensor)
        group = self._groups[tensor]
        fragments = group.main_weight_buffer or group.model_weight_buffer
        start, fragment = _fragment_in(fragments, tensor)
        whole = fragment.new_zeros(tensor.numel())
        whole[start : start + len(fragment)] = fragment
        if fragments.is_data_distributed:
            dist.all_reduce(whole, group=fragments.data_parallel_group)
        return whole.view(tensor.shape)

    def copies(self) -> Iterator[Piece]:
        for parameter in self.layout:
            yield from self._working_copy(parameter)

    def holders(self, parameter: torch.Tensor, masters: Sequence[Master]) -> Iterator[Piece]:
        """A quantized parameter gets its new values from `quantize_masters`."""
        if self._groups[parameter].main_weight_buffer is not None:
            for master in masters:
                yield from self.pieces(master, master.weight)
        yield from self._working_copy(parameter)
        yield from self._offloaded_copies(masters)

    def quantize_masters(self) -> None:
        quantized = [parameter for parameter in self.layout if is_quantized(parameter)]
        for parameter in quantized:
            if (amax := getattr(parameter._quantizer, "amax", None)) is not None:  # type: ignore[attr-defined]
                amax.zero_()  # it holds that of the weights that were replaced
        for buffer in self._buffers if quantized else ():
            buffer.copy_main_weights_to_model_weights()

    def _working_copy(self, parameter: torch.Tensor) -> Iterator[Piece]:
        fragments = self._groups[parameter].model_weight_buffer
        if fragments is None:
            yield from pieces(parameter, self.layout[parameter])
        elif not is_quantized(parameter):
            start, fragment = _fragment_in(fragments, parameter)
            yield from fragment_pieces(fragment, start, self.layout[parameter])

    def _read_masters(self, optimizer: Any) -> Iterator[Master]:
        for weight in optimizer.get_parameters():
            is_whole = optimizer.ddp_config.data_parallel_sharding_strategy == "no_shard"
            start = 0 if is_whole else weight.megatron_fsdp_slice.start
            yield Master(weight.orig_param, weight, start)


def is_quantized(tensor: torch.Tensor) -> bool:
    return any(base.__name__ == "QuantizedTensor" for base in type(tensor).__mro__)


def _leaves(optimizer: Any) -> Iterator[Any]:
    if hasattr(optimizer, "chained_optimizers"):
        for link in optimizer.chained_optimizers:
            yield from _leaves(link)
    elif not getattr(optimizer, "is_stub_optimizer", False):
        yield optimizer


def _fragments(optimizer: Any) -> Iterator[Master]:
    """A precision-aware optimizer gets the parameters' own fragments, and keeps masters itself."""
    groups = zip(
        optimizer.model_float16_groups + optimizer.model_fp32_groups,
        optimizer.shard_float16_groups + optimizer.shard_fp32_groups,
        optimizer.shard_fp32_from_float16_groups + optimizer.shard_fp32_groups,
        strict=True,
    )
    for group in groups:
        for parameter, fragment, master in zip(*group, strict=True):
            start = optimizer._get_model_param_range_map(parameter)["param"].start
            yield Master(parameter, fragment if master is None else master, start)


def _is_offloaded(optimizer: object) -> bool:
    return hasattr(optimizer, "sub_optimizers")


def _fragment_in(fragments: Any, parameter: torch.Tensor) -> tuple[int, torch.Tensor]:
    """What one of Megatron-FSDP's buffers has of a parameter, and where in it that starts."""
    item = fragments.param_idx[parameter]
    return fragments.locate_item_in_global_item(item)[0], fragments.get_item(item)
