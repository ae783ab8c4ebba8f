"""The statistics that nvdlfw-inspect logs, for the record's `stats` lines."""

from __future__ import annotations

import math
import re
import weakref
from typing import Any

import torch
import torch.distributed as dist

from fp8check.adapters.transformer_engine.layers import Layer, Layers
from fp8check.patching import Function, wrap_when_imported
from fp8check.probe.session import Probe

_BUFFERS = "transformer_engine.debug.features.utils.stats_buffer"
_PLAIN = re.compile(r"min|max|mean|std|l1_norm|l2_norm|cur_amax|dynamic_range")
# With a recipe's name in front, these are of a cast that no GEMM need have used.
_OF_CAST = re.compile(r"(underflows%|overflows%|mse)(_columnwise)?")


class Statistics:
    def __init__(self, probe: Probe, layers: Layers) -> None:
        self._probe = probe
        self._layers = layers
        # A trainer logs a step's statistics when it likes, often after the step has ended.
        self._fed_at: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()

    def install(self) -> None:
        wrap_when_imported(_BUFFERS, "_Buffer.feed", self._feed)
        wrap_when_imported(_BUFFERS, "_Buffer.log", self._log)

    def _feed(self, original: Function, buffer: Any, /, *args: Any, **kwargs: Any) -> None:
        original(buffer, *args, **kwargs)
        if self._probe.source is not None:
            self._fed_at.setdefault(buffer, self._probe.step)

    def _log(self, original: Function, buffer: Any, /) -> Any:
        logged = original(buffer)
        step = self._fed_at.pop(buffer, None)
        layer = self._layers.by_debug_name.get(buffer.layer_name)
        if step is None or layer is None or not logged:
            return logged
        values = {str(key[2]): float(value) for key, value in logged.items()}
        known = {name: value for name, value in values.items() if _is_known(name)}
        if not _covers_master(buffer, layer):
            known = {}
        if known:
            narrow = layer.dtype if layer.dtype in (torch.bfloat16, torch.float16) else None
            name = layer.boxes[0].name
            self._probe.record.stats(
                name, "master", known, step=step, via=narrow, computed_in=narrow
            )
        for name in values.keys() - known.keys():
            self._probe.note(f"nvdlfw-inspect's {name} of the {buffer.tensor_name} was not checked")
        return logged


def _is_known(statistic: str) -> bool:
    return bool(_PLAIN.fullmatch(statistic) or _OF_CAST.fullmatch(statistic))


def _covers_master(buffer: Any, layer: Layer) -> bool:
    """Whether the statistics are over all of one master weight, and nothing else."""
    if (
        buffer.tensor_name != "weight"
        or layer.stored
        or len({box.name for box in layer.boxes}) != 1
    ):
        return False
    ranks = 1 if buffer.skip_reduction else dist.get_world_size(buffer.reduction_group)
    held = sum(math.prod(box.size) for box in layer.boxes)
    return held * ranks == math.prod(layer.boxes[0].shape)
