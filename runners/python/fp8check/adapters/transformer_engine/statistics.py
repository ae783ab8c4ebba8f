"""The statistics that nvdlfw-inspect logs, with the tensors that they were taken of."""

from __future__ import annotations

import functools
import math
import re
import weakref
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist

from fp8check.adapters.transformer_engine.layers import Layer, Layers
from fp8check.adapters.transformer_engine.operands import read_cast
from fp8check.patching import Function, wrap_when_imported
from fp8check.placement import Placement
from fp8check.probe.session import Probe
from fp8check.record import Scaling

_BUFFERS = "transformer_engine.debug.features.utils.stats_buffer"
_PLAIN = re.compile(r"min|max|mean|std|l1_norm|l2_norm|cur_amax|dynamic_range")
# With a recipe's name in front, these are of a cast that is made only for them.
_OF_CAST = re.compile(r"(underflows%|overflows%|mse|scale_inv_min|scale_inv_max)(_columnwise)?")
_FEEDS_OF_A_RANK = 4096  # in a step; each has a `microbatch` number of its own


@dataclass
class _Fed:
    """What a buffer of statistics was given since it last logged."""

    step: int
    dtype: torch.dtype
    count: int = 0
    is_recorded: bool = True  # all of it, in one captured step
    has_casts: bool = True
    has_float_tiles: bool = False
    has_exponents: bool = False  # MXFP8's scales


class Statistics:
    def __init__(self, probe: Probe, layers: Layers) -> None:
        self._probe = probe
        self._layers = layers
        # A trainer logs a step's statistics when it likes, often after the step has ended.
        self._fed: weakref.WeakKeyDictionary[Any, _Fed] = weakref.WeakKeyDictionary()

    def install(self) -> None:
        wrap_when_imported(_BUFFERS, "_Buffer.feed", self._feed)
        wrap_when_imported(_BUFFERS, "_Buffer.log", self._log)

    def _feed(
        self,
        original: Function,
        buffer: Any,
        /,
        tensor: torch.Tensor | None,
        iteration: int,
        aux_dict: dict[str, Any] | None = None,
    ) -> None:
        original(buffer, tensor, iteration, aux_dict)
        if self._probe.source is None or tensor is None or tensor.numel() == 0:
            return
        fed = self._fed.setdefault(buffer, _Fed(self._probe.step, tensor.dtype))
        if fed.count > 0 and not buffer.reduce_within_microbatch:
            return
        fed.is_recorded &= self._probe.is_capturing and fed.step == self._probe.step
        fed.is_recorded &= fed.count < _FEEDS_OF_A_RANK
        if fed.is_recorded:
            with self._probe.working():
                self._record(buffer, fed, tensor, (aux_dict or {}).get(""))
        fed.count += 1

    def _record(self, buffer: Any, fed: _Fed, tensor: torch.Tensor, quantized: Any) -> None:
        matrix = tensor.reshape(-1, tensor.shape[-1])
        place = Placement(_name_of(buffer), tuple(matrix.shape))
        microbatch = _rank() * _FEEDS_OF_A_RANK + fed.count
        self._probe.record.tensor("inspected", matrix, place, microbatch=microbatch)
        # NVFP4 transforms its source, and rounds it at random.
        fed.has_casts &= hasattr(quantized, "_fp8_dtype")
        of_casts = [name for name in map(str, buffer.stats_to_log) if _OF_CAST.fullmatch(name)]
        for columnwise in {name.endswith("_columnwise") for name in of_casts if fed.has_casts}:
            cast = read_cast(quantized, columnwise=columnwise)
            fed.has_exponents |= cast.scale_inv.dtype == torch.uint8
            fed.has_float_tiles |= cast.block is not None and not fed.has_exponents
            self._probe.record.tensor(
                "inspected_fp8_columnwise" if columnwise else "inspected_fp8",
                cast.codes,
                place,
                Scaling(scale_inv=cast.scale_inv, block=cast.block),
                microbatch=microbatch,
            )

    def _log(self, original: Function, buffer: Any, /) -> Any:
        logged = original(buffer)
        fed = self._fed.pop(buffer, None)
        if fed is None or not fed.is_recorded:
            return logged
        values = {str(key[2]): float(value) for key, value in logged.items()}
        known = {
            name: 2 ** (value - 127) if fed.has_exponents and _is_of_scales(name) else value
            for name, value in values.items()
            if _can_be_checked(name, fed)
        }
        if others := sorted(values.keys() - known.keys()):
            self._probe.note(f"nvdlfw-inspect's {', '.join(others)} could not be checked")
        narrow = fed.dtype if fed.dtype in (torch.bfloat16, torch.float16) else None
        ranks = _ranks_of(buffer)
        stats = functools.partial(self._probe.record.stats, step=fed.step, computed_in=narrow)
        stats(_name_of(buffer), "inspected", known, ranks=ranks)
        layer = self._layers.by_debug_name.get(buffer.layer_name)
        if buffer.tensor_name == "weight" and layer and _is_whole_master(layer, len(ranks)):
            plain = {name: value for name, value in known.items() if _PLAIN.fullmatch(name)}
            stats(layer.boxes[0].name, "master", plain, via=narrow)
        return logged


def _name_of(buffer: Any) -> str:
    return f"{buffer.layer_name}.{buffer.tensor_name}"


def _rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def _ranks_of(buffer: Any) -> list[int]:
    """Over which its statistics were reduced."""
    if buffer.skip_reduction or not dist.is_initialized():
        return [_rank()]
    return dist.get_process_group_ranks(buffer.reduction_group or dist.group.WORLD)


def _is_of_scales(statistic: str) -> bool:
    return statistic.startswith("scale_inv")


def _can_be_checked(statistic: str, fed: _Fed) -> bool:
    if _is_of_scales(statistic) and fed.has_float_tiles:
        return False  # it is taken over the padding too, which starts with no value
    return bool(_PLAIN.fullmatch(statistic) or (fed.has_casts and _OF_CAST.fullmatch(statistic)))


def _is_whole_master(layer: Layer, ranks: int) -> bool:
    """Whether the layer's matrices on so many ranks make up one master weight."""
    if layer.stored or len({box.name for box in layer.boxes}) != 1:
        return False
    held = sum(math.prod(box.size) for box in layer.boxes)
    return held * ranks == math.prod(layer.boxes[0].shape)
