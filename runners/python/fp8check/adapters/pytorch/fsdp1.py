"""FSDP1 (`FullyShardedDataParallel`), which shards one flat parameter for each wrapped module."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import torch

from fp8check.adapters.pytorch.rearranging import rearranging
from fp8check.adapters.pytorch.source import PyTorchSource, named_modules
from fp8check.errors import UnsupportedError
from fp8check.exact import with_wide_dtypes
from fp8check.patching import Arguments, Function, when_imported, wrap, wrap_when_imported
from fp8check.placement import Placement
from fp8check.probe.features import Site, count_at
from fp8check.probe.layout import Boxes, Piece, fragment_pieces, gathered
from fp8check.probe.session import Probe
from fp8check.probe.source import Master

_WRAPPER = "torch.distributed.fsdp.fully_sharded_data_parallel"
_RUNTIME = "torch.distributed.fsdp._runtime_utils"


def _reduction(call: Arguments) -> dict[str, object]:
    state, is_sharded = call["state"], call["handle"].uses_sharded_strategy
    is_hybrid = getattr(state, "_inter_node_pg", None) is not None
    return {"fsdp": is_sharded, "hsdp": is_hybrid, "dp": is_hybrid or state.world_size > 1}


_SITES = (
    Site(_RUNTIME, "_reduce_grad", _reduction),
    Site(_RUNTIME, "_reduce_grad_no_shard", _reduction),
    Site(_RUNTIME, "_offload_grad", lambda call: {"offload": call["handle"]._offload_params}),
)


def install(probe: Probe) -> None:
    def patch(module: ModuleType) -> None:
        wrap(module, "FullyShardedDataParallel.__init__", functools.partial(rearranging, probe))
        wrap(module, "FullyShardedDataParallel.clip_grad_norm_", functools.partial(_clip, probe))

    when_imported(_WRAPPER, patch)
    if probe.require_settings().cpu_for_cuda:
        when_imported("torch.distributed.fsdp._init_utils", _allow_the_cpu)
    count_at(probe, _SITES)


def widen() -> None:
    wrap_when_imported("torch.distributed.fsdp.api", "MixedPrecision.__init__", with_wide_dtypes)


def handles_of(models: Sequence[torch.nn.Module]) -> list[Any]:
    """One for each flat parameter."""
    parts = (part for model in models for part in model.modules())
    wrappers = (part for part in parts if "_fsdp_wrapped_module" in part._modules)
    return [wrapper._handle for wrapper in wrappers if wrapper._handle is not None]


def _allow_the_cpu(setup: ModuleType) -> None:
    wrap(setup, "_init_device_handle", _on_the_cpu)
    wrap(setup, "_check_module_states_for_sync_module_states", lambda *_: None)
    setattr(torch.cpu.Stream, "synchronize", lambda _: None)  # noqa: B010
    # It would free the weights that it believes to have copied.
    wrap(setup, "FlatParamHandle.to_cpu", lambda *_: contextlib.nullcontext())


def _on_the_cpu(original: Function, state: Any, module: Any, ignored: Any, _: object, /) -> Any:
    return original(state, module, ignored, torch.device("cpu"))


def _clip(
    probe: Probe, original: Function, model: Any, /, max_norm: float, norm_type: float = 2.0
) -> Any:
    """Where nothing is sharded, FSDP leaves the work to `torch.nn.utils`."""
    handles = handles_of([model])
    if not isinstance(probe.source, FlatSource) or not any(
        h.uses_sharded_strategy for h in handles
    ):
        return original(model, max_norm, norm_type)
    probe.capture_gradients(clip=float(max_norm))
    norm = original(model, max_norm, norm_type)
    is_whole = float(norm_type) == 2 and len(handles) == len(handles_of(probe.source.modules))
    probe.offer("grad_norm" if is_whole else "clipped_norm", norm)
    if not is_whole:
        probe.forget_clipping()
    return norm


@dataclass(frozen=True)
class _Fragment:
    """What this rank's shard of a flat parameter has of one of the model's parameters."""

    handle: Any
    span: slice  # in the shard; it may be empty
    start: int  # in the parameter


class FlatSource(PyTorchSource):
    """Without `use_orig_params` the model's parameters are gone, and empty ones stand for them."""

    def held(self, parameter: torch.Tensor) -> Iterator[Piece]:
        if parameter not in self._fragments:
            return super().held(parameter)
        fragment = self._fragments[parameter]
        flat = fragment.handle.flat_param
        shard = getattr(flat, "_local_shard", flat).detach()  # `flat` is whole while it is in use
        return fragment_pieces(shard[fragment.span], fragment.start, self.layout[parameter])

    def whole_values(self, parameter: torch.Tensor) -> torch.Tensor:
        if parameter not in self._fragments:
            return super().whole_values(parameter)
        handle, shape = self._fragments[parameter].handle, self.layout[parameter][0].shape
        if not handle.uses_sharded_strategy:
            return next(self.held(parameter)).data.view(shape)
        return gathered(self.held(parameter), shape, handle.device, handle.process_group)

    def holders(self, parameter: torch.Tensor, masters: Sequence[Master]) -> Iterator[Piece]:
        if parameter not in self._fragments:
            yield from super().holders(parameter, masters)
            return
        held = list(self.held(parameter))
        yield from held
        # After a cast of the flat parameter, FSDP copies the original one back into it.
        if held and parameter.numel() and parameter.data_ptr() != held[0].data.data_ptr():
            start = self._fragments[parameter].start
            yield from fragment_pieces(parameter.detach().view(-1), start, self.layout[parameter])

    def _place(
        self, modules: Sequence[torch.nn.Module]
    ) -> tuple[dict[torch.Tensor, Boxes], list[Master]]:
        paths = {
            part: path for model in modules for path, part in reversed([*named_modules(model)])
        }
        flat_layout: dict[torch.Tensor, Boxes] = {}
        masters, self._fragments = [], dict[torch.Tensor, _Fragment]()
        self._flat_parameters = {handle.flat_param for handle in handles_of(modules)}
        for handle in handles_of(modules):
            flat = handle.flat_param
            if any(extension is not None for extension in flat._param_extensions):
                raise UnsupportedError(
                    "the probe cannot place tensor-parallel weights inside FSDP1's flat "
                    "parameters: use fully_shard, or read the trainer's log instead"
                )
            stand_ins = vars(flat).setdefault("_fp8check_stand_ins", {})
            for index, (info, shard) in enumerate(
                zip(flat._param_infos, flat._shard_param_infos, strict=True)
            ):
                stand_in = stand_ins.setdefault(index, flat.new_empty(0))
                parameter = flat._params[index] if handle._use_orig_params else stand_in
                stand_in.requires_grad_(flat.requires_grad)
                name = f"{paths[info.module]}.{info.param_name}".lstrip(".")
                shape = tuple(flat._shapes[index])
                flat_layout[parameter] = [Placement(name, shape, size=shape)]
                first, start = shard.offset_in_shard or 0, shard.intra_param_start_idx or 0
                span = slice(first, first + (shard.numel_in_shard or 0))
                self._fragments[parameter] = _Fragment(handle, span, start)
                if shard.in_shard and handle._use_orig_params:
                    masters.append(Master(parameter, parameter, start, slice(None)))
                elif shard.in_shard:
                    masters.append(Master(parameter, flat, start, span))
        layout, others = super()._place(modules)  # of the modules that FSDP ignores
        taken = self._flat_parameters | flat_layout.keys()
        layout = {key: boxes for key, boxes in layout.items() if key not in taken}
        return layout | flat_layout, [each for each in others if each.parameter in layout] + masters

    def _placed(self) -> set[torch.Tensor]:
        return super()._placed() | self._flat_parameters
