"""Watches what the trainer loads and broadcasts before its first step."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Iterator, Mapping
from types import ModuleType
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch.distributed.tensor import DTensor

from fp8check.errors import ProbeError
from fp8check.patching import Function, observe, when_imported, wrap, wrap_when_imported
from fp8check.placement import Placement
from fp8check.probe.layout import Boxes, Piece, default_boxes, pieces, whole_piece
from fp8check.probe.session import Probe

_LONGEST_LIST = 2048  # a longer one is a data set


class Checkpoints:
    def __init__(self, probe: Probe) -> None:
        self._probe = probe
        # For each module that `load_state_dict` was called on: a key that it missed, or None once
        # it has loaded something.
        self._missed: weakref.WeakKeyDictionary[torch.nn.Module, str | None]
        self._missed = weakref.WeakKeyDictionary()

    def install(self) -> None:
        def patch_safetensors(package: ModuleType) -> None:
            wrap(package, "safe_open", self._open_safetensors)
            when_imported("safetensors.torch", lambda module: wrap(module, "load", self._read))

        wrap(torch.nn, "Module.load_state_dict", self._load_state_dict)
        observe(torch.nn, "Embedding.__init__", lambda call: self._remember(call["_weight"]))
        wrap(torch.serialization, "load", self._read)
        wrap(np, "load", self._read)
        when_imported("safetensors", patch_safetensors)
        loader = "torch.distributed.checkpoint.state_dict_loader"
        wrap_when_imported(loader, "_load_state_dict", self._load_in_place)
        wrap(dist, "broadcast", self._broadcast)
        wrap(dist, "_broadcast_coalesced", self._broadcast)

    def require_something_loaded(self, models: list[torch.nn.Module]) -> None:
        """Every rank calls this. A pipeline stage may find nothing in a partial checkpoint."""
        parts = {part for model in models for part in model.modules()}
        tried = [key for module, key in self._missed.items() if parts & set(module.modules())]
        everyone = [key for keys in self._probe.exchange.gather(tried) for key in keys]
        if everyone and None not in everyone:
            self._probe.report(
                ProbeError(
                    f"load_state_dict loaded nothing: no key, such as `{everyone[0]}`, names a "
                    "tensor of the model. Load into the model inside any wrapper, such as DDP"
                )
            )

    @property
    def _is_watching(self) -> bool:
        return not self._probe.has_stepped and torch.utils.data.get_worker_info() is None

    def _load_state_dict(
        self, original: Function, module: torch.nn.Module, /, state_dict: Any, *args: Any, **kw: Any
    ) -> Any:
        result = original(module, state_dict, *args, **kw)
        if self._is_watching and state_dict:
            unexpected = set(result.unexpected_keys)
            loaded = {key: value for key, value in state_dict.items() if key not in unexpected}
            missed = None if loaded else self._missed.get(module, next(iter(state_dict)))
            self._missed[module] = missed
            self._remember(loaded)
        return result

    def _read(self, original: Function, /, *args: Any, **kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        self._remember(result)
        return result

    def _open_safetensors(self, original: Function, /, filename: Any, *args: Any, **kw: Any) -> Any:
        opened = original(filename, *args, **kw)
        if self._is_watching:
            with self._probe.working(), original(filename, "pt") as file:
                for name in file.keys():  # noqa: SIM118
                    self._remember(file.get_tensor(name))
        return opened

    def _load_in_place(self, original: Function, /, state_dict: Any, *args: Any, **kw: Any) -> Any:
        result = original(state_dict, *args, **kw)
        self._remember(state_dict)
        return result

    def _remember(self, value: object) -> None:
        if value is not None and self._is_watching:
            with self._probe.working():
                self._probe.first_weights.loads.remember(_pieces_in(value))
                self._probe.first_weights.after_load()

    def _broadcast(self, original: Function, /, *args: Any, **kwargs: Any) -> Any:
        if self._is_watching:
            with self._probe.working():
                given = (*args, *kwargs.values())
                lists = (each if isinstance(each, list) else [each] for each in given)
                for tensor in _tensors_in(dict(enumerate(item for each in lists for item in each))):
                    self._probe.first_weights.after_broadcast(whole_piece(tensor).data)
        return original(*args, **kwargs)


def _pieces_in(value: object) -> Iterator[Piece]:
    for tensor in _tensors_in(value):
        yield from pieces(tensor, _stored_boxes(tensor))
        if tensor.dim() == 2 and not isinstance(tensor, DTensor):  # as converters often turn it
            yield whole_piece(tensor.t())


def _stored_boxes(tensor: torch.Tensor) -> Boxes:
    """Megatron-FSDP's shards are uneven, and only tell a checkpoint where they lie."""
    chunks = getattr(getattr(tensor, "_local_tensor", None), "__create_chunk_list__", None)
    if chunks is None:
        return default_boxes("", tensor)
    shape = tuple(tensor.shape)
    return [Placement("", shape, tuple(each.offsets), tuple(each.sizes)) for each in chunks()]


def _tensors_in(value: object) -> Iterator[torch.Tensor]:
    """Those that could be weights."""
    if isinstance(value, np.ndarray) and value.dtype in (np.float16, np.float32, np.float64):
        with contextlib.suppress(ValueError):  # such as a foreign byte order
            yield from _tensors_in(torch.from_numpy(value)) if value.flags.writeable else ()
    elif isinstance(value, torch.Tensor):
        is_plain = type(value) in (torch.Tensor, torch.nn.Parameter) or isinstance(value, DTensor)
        is_dense = is_plain and value.layout == torch.strided and not value.is_meta
        if is_dense and value.is_floating_point() and value.element_size() > 1 and value.numel():
            yield value
    elif isinstance(value, torch.nn.Module):
        yield from _tensors_in(dict(value.named_parameters()))
    elif isinstance(value, Mapping):
        for item in value.values():
            yield from _tensors_in(item)
    elif isinstance(value, list | tuple) and len(value) <= _LONGEST_LIST:
        for item in value:
            yield from _tensors_in(item)
