"""Dropout masks that no layout changes: a function of the seed, step, module and feature.

Nothing tells which samples, tokens or heads a rank holds, so they all share one mask. Each call
still draws from the trainer's generator, which shows where its own masks would have gone wrong.
"""

from __future__ import annotations

import functools
import hashlib
import inspect
import math
from dataclasses import dataclass
from types import FrameType
from typing import Any

import numpy as np
import torch
import torch.distributed.tensor as dtensors
from torch._ops import OpOverload
from torch.distributed.tensor import DTensor, Replicate
from torch.distributed.tensor._utils import compute_local_shape_and_global_offset

from fp8check.adapters.pytorch.generators import Generators, digest, draw
from fp8check.adapters.pytorch.source import named_modules
from fp8check.errors import ProbeError
from fp8check.patching import Function, wrap
from fp8check.placement import Placement
from fp8check.probe import compiled
from fp8check.probe.layout import Piece, local_tensor
from fp8check.probe.recomputation import is_recomputing
from fp8check.probe.samples import Samples
from fp8check.probe.session import Probe
from fp8check.probe.source import Source

aten = torch.ops.aten

_AXES = {  # along which each operator's mask varies
    aten.dropout.default: -1,
    aten.dropout_.default: -1,
    aten.feature_dropout.default: 1,
    aten.feature_dropout_.default: 1,
}
_ATTENTION = aten.scaled_dot_product_attention.default
_MARK_SIZE = 61  # a prime, so that the marked elements line up with no axis


@dataclass(frozen=True)
class _Call:
    module: str
    start: int  # of this rank's features
    state: int  # of the trainer's generator
    shape: torch.Size
    mark: torch.Tensor  # some of the input's values


class Dropout:
    def __init__(self, probe: Probe, generators: Generators) -> None:
        self._probe = probe
        self._generators = generators
        self._names: dict[int, str] = {}  # by the module's id
        self._calls: list[_Call] = []  # of this step's forward passes
        # The spec of the last DTensor that was made local, and the model's call in which it was.
        self._made_local: tuple[Any, list[FrameType]] | None = None
        self._samples: Samples | None = None

    def install(self) -> None:
        """In the dispatcher: C++ callers arrive there too, and torch.compile sees no change."""
        self._library = torch.library.Library("aten", "IMPL")
        kernels = {each: functools.partial(self._drop, each) for each in _AXES}
        for operator, kernel in {**kernels, _ATTENTION: self._attend}.items():
            for key in ("AutogradCPU", "AutogradCUDA"):
                self._library.impl(operator, kernel, key)
        wrap(dtensors, "DTensor.to_local", self._making_local)

    def adopt(self, source: Source) -> None:
        self._names = _module_names(source)
        self._stop_watching_samples()
        if not self._probe.has_stepped:
            self._samples = Samples(source.modules, self._probe.working)

    def end_step(self) -> None:
        calls, self._calls, self._made_local = self._calls, [], None
        if self._samples is not None:
            samples = self._samples.digests() if calls else []
            inputs = [[call.module, digest(call.mark), call.state] for call in calls]
            self._require_equal_states(self._probe.exchange.gather([samples, inputs]))
            self._stop_watching_samples()
        if self._probe.is_capturing:
            self._record_states(self._probe.exchange.gather(calls[0].state if calls else 0))

    def _stop_watching_samples(self) -> None:
        if self._samples is not None:
            self._samples.stop()
        self._samples = None

    def _making_local(self, original: Function, tensor: DTensor, /, *args: Any, **kw: Any) -> Any:
        if not torch.compiler.is_compiling():
            is_split = any(each.is_shard() for each in tensor.placements)
            self._made_local = (tensor._spec, _module_calls()[-1:]) if is_split else None
        return original(tensor, *args, **kw)

    def _drop(self, operator: OpOverload, values: torch.Tensor, p: float, train: bool) -> Any:
        if not train or not self._is_replaced(values, p):
            return _as_pytorch_does(operator, values, p, train)
        mask = self._mask(values, p, _AXES[operator])
        return values.mul_(mask) if operator._schema.is_mutable else values * mask

    def _attend(self, query: Any, key: Any, value: Any, *args: Any, **kwargs: Any) -> Any:
        """To drop a key's probabilities is to drop its value, so the fused kernels still run."""
        if len(args) > 1 and self._is_replaced(value, args[1]):
            value, args = value * self._mask(value, args[1], -2), (args[0], 0.0, *args[2:])
        return _as_pytorch_does(_ATTENTION, query, key, value, *args, **kwargs)

    def _is_replaced(self, values: torch.Tensor, p: float) -> bool:
        if not 0 < p < 1 or self._probe.source is None or values.layout != torch.strided:
            return False
        if compiled.bypass():
            self._probe.note("dropout in compiled code or a CUDA graph draws its own masks")
            return False
        return values.dim() > 0 and values.numel() > 0

    def _mask(self, values: torch.Tensor, p: float, axis: int) -> torch.Tensor:
        probe = self._probe
        with probe.working():
            local = local_tensor(values)
            call = _Call(
                self._running_module(),
                self._first_feature(values) if axis == -1 else 0,
                draw(local.device),
                local.shape,
                _mark(local),
            )
            if is_recomputing():
                call = self._repeated(call)
            else:
                self._calls.append(call)
            stream = f"dropout/{probe.require_settings().seed}/{probe.step}/{call.module}"
            size = 4 * (call.start + values.shape[axis])
            draws = np.frombuffer(hashlib.shake_128(stream.encode()).digest(size), "<u4")
            factors = torch.from_numpy((draws[call.start :] >= p * 2**32) / (1 - p))
            shape = [1] * values.dim()
            shape[axis] = -1
            mask = factors.view(shape).to(local.device, values.dtype)
            if isinstance(values, DTensor):
                everywhere = [Replicate()] * values.device_mesh.ndim
                return DTensor.from_local(mask, values.device_mesh, everywhere)
            return mask

    def _running_module(self) -> str:
        modules = (id(frame.f_locals["self"]) for frame in _module_calls())
        return next((self._names[each] for each in modules if each in self._names), "")

    def _first_feature(self, values: torch.Tensor) -> int:
        """A column-parallel layer hands its shard on as a plain tensor."""
        spec, outermost = self._made_local or (None, None)
        if spec is None or isinstance(values, DTensor) or outermost != _module_calls()[-1:]:
            return 0
        size, start = compute_local_shape_and_global_offset(spec.shape, spec.mesh, spec.placements)
        return start[-1] if tuple(size) == values.shape else 0

    def _repeated(self, call: _Call) -> _Call:
        """The call of the forward pass that had this input, if the generator is as it was then."""

        def distance(first: _Call) -> tuple[float, bool, bool]:
            gap = float((first.mark - call.mark).abs().sum())
            return gap, first.state != call.state, first.module != call.module

        alike = (first for first in self._calls if first.shape == call.shape)
        first = min(alike, key=distance, default=call)
        if first.state == call.state:
            return first
        self._probe.note(
            f"recomputation drew another dropout mask than the forward pass in `{first.module}`: "
            "the generator's state was not restored"
        )
        return _Call(f"{first.module}/again", first.start, call.state, call.shape, call.mark)

    def _require_equal_states(self, ranks: list[Any]) -> None:
        """Ranks that hold the same activation, as under TP, must also draw the same mask."""
        holders: dict[object, tuple[int, int]] = {}
        for rank, (samples, inputs) in enumerate(ranks):
            for turn, (module, values, state) in enumerate(inputs if samples else ()):
                key = (tuple(samples), turn, module, values)
                other, their_state = holders.setdefault(key, (rank, state))
                if state != their_state:
                    return self._probe.report(
                        ProbeError(
                            f"ranks {other} and {rank} read the same samples and give the same "
                            f"values to dropout in `{module}`, but would draw different masks: "
                            "give them one seed if they share a model, or else their own samples"
                        )
                    )
        return None

    def _record_states(self, states: list[int]) -> None:
        """For `twin`, which so finds a resume that would have drawn other masks."""
        if not any(states):
            return
        if not self._generators.were_seeded:
            self._probe.note("the trainer sets no seed, so its dropout generator is not compared")
            states = [0] * len(states)
        place = Placement("dropout_generator_state", (len(states),))
        self._probe.capture("buffer", [Piece(place, torch.tensor(states))], local=True)


def _as_pytorch_does(operator: OpOverload, /, *args: Any, **kwargs: Any) -> Any:
    return operator._op_dk(torch._C.DispatchKey.CompositeImplicitAutograd, *args, **kwargs)


def _module_calls() -> list[FrameType]:
    """Those that are running, from the innermost."""
    frames, frame = [], inspect.currentframe()
    while frame is not None:
        if frame.f_code is torch.nn.Module._call_impl.__code__:
            frames.append(frame)
        frame = frame.f_back
    return frames


def _mark(values: torch.Tensor) -> torch.Tensor:
    count = values.numel()
    at = torch.arange(min(count, _MARK_SIZE), device=values.device)
    golden_stride = math.ceil(count * 0.618)
    marked = values.take((at + at * golden_stride) % count)
    return marked.double().nan_to_num(0, 0, 0)


def _module_names(source: Source) -> dict[int, str]:
    """Paths, renamed as the parameters nearest to them are: a stage may number layers from 0."""
    names = {}
    for model in source.modules:
        modules = list(named_modules(model))
        renamed = {"": ""}
        for path, module in modules:
            for name, parameter in module._parameters.items():
                if parameter is not None and (boxes := source.layout.get(parameter)):
                    ours, theirs = [*path.split("."), name], boxes[0].name.split(".")
                    while ours and theirs and ours.pop() == theirs.pop():
                        renamed.setdefault(".".join(ours), ".".join(theirs))
        for path, module in modules:
            holder = path
            while holder not in renamed:
                holder = holder.rpartition(".")[0]
            names[id(module)] = f"{renamed[holder]}.{path[len(holder) :].lstrip('.')}".strip(".")
    return names
