"""What goes in and out of each module in one step. The harness asks for it only after a failure.

Nothing here changes the autograd graph or communicates. docs/debugging.md describes the lines.
"""

from __future__ import annotations

import inspect
import math
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from torch.autograd.graph import GradientEdge, get_gradient_edge
from torch.utils._pytree import tree_leaves

from fp8check.patching import Function, wrap
from fp8check.placement import Placement
from fp8check.probe.layout import Boxes, default_boxes, local_tensor
from fp8check.probe.recomputation import is_recomputing
from fp8check.probe.source import Source

if TYPE_CHECKING:
    from fp8check.probe.session import Probe

_MOST_BYTES = 64 << 20  # of one rank's activations and gradients
_MOST_WEIGHT_ELEMENTS = 1 << 16  # of each shard's gradient
_MOST_TENSORS = 3  # of a module's arguments, and of its results
_WRAPPED = ("_orig_mod", "_checkpoint_wrapped_module", "_fsdp_wrapped_module")
_NOT_THE_USERS = (
    f"{Path(torch.__file__).parent}/",
    f"{Path(__file__).parent}/",
    f"{Path(__file__).parents[1]}/adapters/",
    f"{Path(__file__).parents[1]}/patching.py",
)
_TYPES = (torch.float64, torch.float32, torch.bfloat16, torch.float16)


@dataclass(frozen=True)
class _Call:
    module: str
    chunk: int  # which of this rank's models
    microbatch: int  # among this rank's
    recomputed: bool
    called_at: str | None
    defined_at: str | None


@dataclass
class _Entry:
    call: _Call
    port: str
    index: int
    values: torch.Tensor  # [rows, features] with `rows`, else [tokens, other rows, features]
    rows: torch.Tensor | None
    time: int = field(default_factory=time.time_ns)
    every: int = 1

    def thin(self, every: int) -> None:
        """Keeps each token whose place is a multiple of `every`, as far as its shards agree."""
        if self.rows is not None:
            kept = self.rows[:, 1] % every == 0
            self.values, self.rows, self.every = self.values[kept], self.rows[kept], every
        elif (stride := math.gcd(every // self.every, len(self.values))) > 1:
            self.values, self.every = self.values[::stride].clone(), self.every * stride


class Trace:
    def __init__(self, probe: Probe, step: int) -> None:
        self._probe = probe
        self._step = step
        self._names: dict[int, tuple[str, int]] = {}  # with the chunk, by the module's id
        self._weights: dict[tuple[int, str], Boxes] = {}  # by the module's id and the attribute
        self._watched: dict[int, torch.Tensor] = {}  # weights, by id
        self.forget()
        wrap(sys.modules["torch.nn.modules.module"], "Module._call_impl", self._calling)

    def follow(self, source: Source) -> None:
        for chunk, model in enumerate(source.modules):
            for module, name in _global_names(model, "", source):
                self._names.setdefault(id(module), (name, chunk))
                for attribute, weight in module._parameters.items():
                    if weight is not None and weight in source.layout:
                        self._weights[id(module), attribute] = source.layout[weight]

    def forget(self) -> None:
        self._entries: list[_Entry] = []
        self._bytes = 0
        self._every = 1
        self._calls: Counter[tuple[int, bool]] = Counter()  # by the module's id and `recomputed`
        self._outputs: dict[tuple[Any, int], list[tuple[_Call, int]]] = {}  # by gradient edge
        self._gradients: dict[Placement, tuple[str, torch.Tensor]] = {}

    def write(self) -> None:
        record = self._probe.record
        for entry in self._entries:
            fields = vars(entry.call) | {"call": entry.call.microbatch, "microbatch": None}
            fields |= {"port": entry.port, "index": entry.index, "time": entry.time}
            record.add("trace", **fields, key=entry.values, rows=entry.rows, every=entry.every)
        for box, (module, gradient) in self._gradients.items():
            place = {"name": box.name, "shape": box.shape, "offset": box.origin}
            record.add("trace", module=module, port="grad_weight", key=gradient, **place)

    def _calling(
        self, original: Function, module: torch.nn.Module, /, *args: Any, **kw: Any
    ) -> Any:
        probe = self._probe
        is_seen = not torch.compiler.is_compiling() and id(module) in self._names
        is_idle = probe.is_working or probe.graphs.is_rehearsing or not module.training
        if not is_seen or is_idle or probe.step != self._step:
            return original(module, *args, **kw)
        call = self._describe(module)
        inputs = _activations(args) or _activations(tuple(kw.values()))[:1]
        edges = [get_gradient_edge(each) if _has_gradient(each) else None for each in inputs]
        for index, tensor in enumerate(inputs):
            self._add(call, "input", index, tensor)
        self._watch_weights(module, call.module)
        first_node = torch._C._autograd._get_sequence_nr()
        result = original(module, *args, **kw)

        outputs = _activations(result)
        for index, tensor in enumerate(outputs):
            self._add(call, "output", index, tensor)
            if _has_gradient(tensor):
                self._watch_output(call, index, tensor)
        for index, edge in enumerate(edges):
            if edge is not None:
                self._watch_input(call, index, edge, _nodes_since(first_node, result))
        return result

    def _describe(self, module: torch.nn.Module) -> _Call:
        """Schedules run a chunk's backward passes in the order of its forward passes."""
        is_recomputed = is_recomputing()
        name, chunk = self._names[id(module)]
        number = self._calls[id(module), is_recomputed]
        self._calls[id(module), is_recomputed] += 1
        if not is_recomputed and self._probe.source is not None:  # it may run twice, or not at all
            model_calls = self._calls[id(self._probe.source.modules[chunk]), False]
            number = model_calls - 1 if model_calls else number
        code = getattr(inspect.unwrap(type(module).forward), "__code__", None)
        defined_at = code and _place(code.co_filename, code.co_firstlineno)
        return _Call(name, chunk, number, is_recomputed, _caller(), defined_at)

    def _watch_output(self, call: _Call, index: int, tensor: torch.Tensor) -> None:
        """A module may return what its last child did. Then its own gradient comes first."""
        edge = get_gradient_edge(tensor)
        owners = self._outputs.setdefault((edge.node, edge.output_nr), [])
        owners.append((replace(call, recomputed=False), index))
        if len(owners) > 1:
            return

        def hook(gradient: torch.Tensor | None) -> None:
            if gradient is not None:
                for owner, place in reversed(owners):
                    self._add(owner, "grad_output", place, gradient)

        tensor.register_hook(hook)

    def _watch_input(self, call: _Call, index: int, edge: GradientEdge, nodes: list[Any]) -> None:
        """An input's gradient sums all of its uses. Only this module's are its result."""
        feeding = {
            node: slots
            for node in nodes
            if (slots := [at for at, to in enumerate(node.next_functions) if to == edge[:2]])
        }
        parts: list[torch.Tensor] = []
        waiting = len(feeding)

        def hook_for(slots: list[int]) -> Callable[[Any, Any], None]:
            def hook(gradients: Sequence[torch.Tensor | None], _: object) -> None:
                nonlocal waiting
                waiting -= 1
                with self._probe.working():
                    found = (gradients[slot] for slot in slots)
                    parts.extend(local_tensor(each).clone() for each in found if each is not None)
                    if waiting == 0 and parts:
                        total = torch.stack(parts).sum(0)
                        self._add(replace(call, recomputed=False), "grad_input", index, total)
                        parts.clear()

            return hook

        for node, slots in feeding.items():
            node.register_hook(hook_for(slots))

    def _watch_weights(self, module: torch.nn.Module, name: str) -> None:
        """FSDP2 has put whole parameters in the place of its shards by now."""
        for attribute, weight in module._parameters.items():
            boxes = self._weights.get((id(module), attribute))
            if boxes and weight is not None and weight.requires_grad:
                if id(weight) not in self._watched:
                    weight.register_hook(self._weight_hook(name, weight, boxes))
                self._watched[id(weight)] = weight

    def _weight_hook(self, module: str, weight: torch.Tensor, boxes: Boxes) -> Function:
        if tuple(weight.shape) == tuple(boxes[0].shape):
            boxes = default_boxes(boxes[0].name, weight)

        def hook(gradient: torch.Tensor | None) -> None:
            source = self._probe.source
            if source is None or self._probe.step != self._step:
                return
            with self._probe.working():
                total = source.accumulated_gradient(weight)
                found = gradient if total is None else total
                if found is None or found.layout != torch.strided or found.dim() == 0:
                    return
                data = local_tensor(found)
                if len(data) != sum(box.size[0] for box in boxes):
                    return
                for box, part in zip(boxes, data.split([b.size[0] for b in boxes]), strict=True):
                    rows = max(1, _MOST_WEIGHT_ELEMENTS // max(math.prod(box.size[1:]), 1))
                    start = part[:rows].to("cpu", torch.float64, copy=True)
                    if total is None and box in self._gradients:
                        start += self._gradients[box][1]
                    self._gradients[box] = (module, start)

        return hook

    def _add(self, call: _Call, port: str, index: int, tensor: torch.Tensor) -> None:
        probe = self._probe
        is_in_graph = torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()
        if probe.source is None or self._bytes > _MOST_BYTES or is_in_graph:
            return
        with probe.working():
            values = local_tensor(tensor)
            if type(values) is not torch.Tensor or values.numel() == 0 or values.dim() < 2:
                return  # such as a quantized one
            rows = probe.source.token_rows(values, call.microbatch)
            if rows is not None:
                values = values.reshape(len(rows), -1)
            else:
                longest = max(range(values.dim() - 1), key=values.size)
                values = values.movedim(longest, 0)
                values = values.reshape(len(values), -1, values.size(-1))
            entry = _Entry(call, port, index, values, rows)
            entry.thin(self._every)
            entry.values = entry.values.to("cpu", copy=True)
            self._entries.append(entry)
            self._bytes += entry.values.nbytes
            self._fit_budget()

    def _fit_budget(self) -> None:
        """Where thinning no longer helps, the trace ends here."""
        while self._bytes > _MOST_BYTES:
            self._every *= 2
            for entry in self._entries:
                entry.thin(self._every)
            before, self._bytes = self._bytes, sum(each.values.nbytes for each in self._entries)
            if self._bytes == before:
                self._probe.record.add("note", text="the trace was cut short at its limit of size")
                return


def _has_gradient(tensor: torch.Tensor) -> bool:
    return tensor.requires_grad and torch.is_grad_enabled()


def _activations(value: object) -> list[torch.Tensor]:
    return [
        each
        for each in tree_leaves(value)
        if isinstance(each, torch.Tensor) and not isinstance(each, torch.nn.Parameter)
        if each.dtype in _TYPES and each.dim() > 1 and each.layout == torch.strided
    ][:_MOST_TENSORS]


def _nodes_since(first: int, result: object) -> list[Any]:
    """The part of the graph that a call has made. Autograd numbers its nodes as they are made."""
    waiting = [each.grad_fn for each in tree_leaves(result) if isinstance(each, torch.Tensor)]
    nodes: dict[Any, None] = {}
    while waiting:
        node: Any = waiting.pop()
        if node is not None and node not in nodes and node._sequence_nr() >= first:
            nodes[node] = None
            waiting += [below for below, _ in node.next_functions]
    return list(nodes)


def _place(file: str, line: int) -> str | None:
    return None if file.startswith((*_NOT_THE_USERS, "<")) else f"{file}:{line}"


def _caller() -> str | None:
    frame = inspect.currentframe()
    while frame is not None:
        if place := _place(frame.f_code.co_filename, frame.f_lineno):
            return place
        frame = frame.f_back
    return None


def _global_names(
    module: torch.nn.Module, name: str, source: Source
) -> Iterator[tuple[torch.nn.Module, str]]:
    """Names that no layout changes. A wrapper has none, and leaves its own to what it wraps."""
    is_ddp = isinstance(module, torch.nn.parallel.DistributedDataParallel)
    children = dict(module.named_children())
    if not is_ddp and children.keys().isdisjoint(_WRAPPED):
        yield module, name
    shift = 0  # from the last numbered child's local number to its global one
    for attribute, child in children.items():
        if is_ddp or attribute in _WRAPPED:
            own = name
        elif attribute.isdigit():
            own = _numbered_name(child, name, int(attribute) + shift, source)
            if (number := own.rpartition(".")[2]).isdigit():
                shift = int(number) - int(attribute)
        else:
            own = f"{name}.{attribute}".lstrip(".")
        yield from _global_names(child, own, source)


def _numbered_name(module: torch.nn.Module, parent: str, number: int, source: Source) -> str:
    """A stage counts its layers from 0, but their weights' global names have the true number.

    Where those do not tell, as for a rank's experts, all of the list share one name.
    """
    weights = [(path, each) for path, each in module.named_parameters() if each in source.layout]
    for path, weight in weights:
        suffix = "." + ".".join(part for part in path.split(".") if part not in _WRAPPED)
        if (whole := source.layout[weight][0].name).endswith(suffix):
            return whole.removesuffix(suffix)
    return f"{parent}.{'*' if weights else number}".lstrip(".")
