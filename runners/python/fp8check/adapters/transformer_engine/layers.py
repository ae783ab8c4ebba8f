"""Tells whose weight, input or gradient a quantized tensor is, by the quantizer it carries."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from types import ModuleType
from typing import Any, Literal

import torch
import torch.distributed as dist
from torch.distributed.tensor import DTensor
from torch.utils.weak import WeakIdKeyDictionary

from fp8check.adapters.transformer_engine.operands import inherits, quantized_part
from fp8check.patching import Function, when_imported, wrap, wrap_when_imported
from fp8check.placement import Placement
from fp8check.probe.layout import Boxes, default_boxes
from fp8check.probe.session import Probe
from fp8check.probe.source import Source

Operand = Literal["input", "weight", "grad_output"]


@dataclass(eq=False)
class Layer:
    """One weight matrix and its three GEMMs, as its module last ran. It keeps no module alive."""

    label: str  # for errors
    boxes: Boxes = ()  # of the matrix that is cast; none if the probe does not follow it
    dtype: torch.dtype = torch.float32
    # The parameter, where it is quantized itself and so is not cast for each GEMM.
    stored: weakref.ref[torch.Tensor] | None = None
    is_evaluating: bool = False
    is_recast_in_backward: bool = False
    amax_ranks: str | None = None  # over which delayed scaling reduces
    sequence_ranks: str | None = None  # over which sequence parallelism gathers
    # The module's other experts, on its first: a grouped tensor has only that one's quantizer.
    others: Sequence[Layer] = ()


@dataclass(frozen=True)
class Slot:
    """The place of one quantizer."""

    layer: Layer
    operand: Operand

    def names(self) -> list[str]:
        """Several for a fused QKV. The operand stands in the place of `weight` in each name."""
        names = []
        for name in dict.fromkeys(box.name for box in self.layer.boxes):
            head, word, tail = name.rpartition("weight")
            if word or self.operand == "weight":
                names.append(head + self.operand + tail if word else name)
            else:
                names.append(f"{name.rpartition('.')[0]}.{self.operand}")
        return names


@dataclass(frozen=True)
class _Plan:
    """Where a module keeps what belongs to one layer."""

    attributes: Sequence[str]  # of the parameters that are concatenated to its weight
    quantizers: dict[Operand, Any]
    debug_suffix: str = ""  # after the module's name, for nvdlfw-inspect
    expert: tuple[int, int] | None = None  # which, of how many, if one parameter holds them all


class Layers:
    """Marks each module's quantizers as it runs. A tensor's copy of one inherits the mark."""

    def __init__(self, probe: Probe) -> None:
        self._probe = probe
        self._slots = WeakIdKeyDictionary()
        self._layers: weakref.WeakKeyDictionary[torch.nn.Module, list[Layer]]
        self._layers = weakref.WeakKeyDictionary()
        # FSDP swaps a module's parameters for gathered ones while it runs.
        self._followed: dict[tuple[torch.nn.Module, str], torch.Tensor] = {}
        self.delayed: dict[Slot, Any] = {}  # the quantizers whose scales come from a history
        self.by_debug_name: dict[str, Layer] = {}
        self.tp_groups: set[object] = set()

    def install(self) -> None:
        package = "transformer_engine.pytorch"
        wrap_when_imported(
            f"{package}.module.base",
            "TransformerEngineBaseModule.init_fp8_metadata",
            self._module_runs,
        )
        wrap_when_imported(f"{package}.ops.fuser", "OperationFuser.maybe_fuse_ops", self._ops_run)
        wrap_when_imported(
            "transformer_engine.debug.pytorch.debug_quantization",
            "DebugQuantizer.quantize",
            self._debug_cast,
        )
        when_imported(package, self._patch_copies)

    def adopt(self, source: Source) -> None:
        self._followed = {
            (module, attribute): parameter
            for model in source.modules
            for module in model.modules()
            for attribute, parameter in module.named_parameters(recurse=False)
            if parameter in source.layout
        }

    def decoded_parameters(self, module: Any) -> list[torch.Tensor]:
        """Those that are kept in FP8, of a module that now runs without it."""
        if module.fp8 or module not in self._layers:
            return []
        names = dict.fromkeys(plan.attributes[0] for plan in _module_plans(module))
        return [weight for name in names if stores_codes(weight := getattr(module, name))]

    def slot_of(self, tensor: Any) -> Slot | None:
        """Of a quantized tensor, or of a group of them."""
        return self.slot_of_quantizer(_quantizer_of(tensor))

    def slot_of_quantizer(self, quantizer: Any) -> Slot | None:
        slot: Slot | None = None if quantizer is None else self._slots.get(quantizer)
        return slot

    def _patch_copies(self, package: ModuleType) -> None:
        def copy(original: Function, quantizer: Any, /) -> Any:
            result = original(quantizer)
            if quantizer in self._slots:
                self._slots[result] = self._slots[quantizer]
            return result

        for kind in _family(package.tensor.Quantizer):
            if "copy" in vars(kind):
                wrap(sys.modules[kind.__module__], f"{kind.__name__}.copy", copy)

    def _debug_cast(self, original: Function, debug: Any, /, *args: Any, **kwargs: Any) -> Any:
        """A debug feature may cast with a quantizer of its own."""
        result = original(debug, *args, **kwargs)
        layer = self.by_debug_name.get(debug.layer_name)
        operand = DEBUG_OPERANDS.get(debug.tensor_name)
        for columnwise in (False, True):
            part = quantized_part(result, columnwise=columnwise)
            if layer and operand and part is not None and self.slot_of(part) is None:
                self._mark(part._quantizer, Slot(layer, operand))
        return result

    def _module_runs(self, original: Function, module: Any, /, *args: Any, **kwargs: Any) -> None:
        original(module, *args, **kwargs)
        if hasattr(module, "forwarded_at_least_once"):  # it is also called while a module is made
            self._update(module, list(_module_plans(module)))
            if module.tp_size > 1:
                self.tp_groups.add(module.tp_group)
            if inherits(module, "DotProductAttention") and module.fp8:
                recipe = module.fp8_meta["recipe"]
                if recipe.fp8_dpa or recipe.fp8_mha:
                    self._probe.note("the quantizers of FP8 attention were not recorded")

    def _ops_run(self, original: Function, fuser: Any, /, *args: Any, **kwargs: Any) -> None:
        original(fuser, *args, **kwargs)
        for op in fuser._basic_ops:
            self._update(op, list(_op_plans(op)))
            for prefix in ("tensor_parallel", "process"):
                if hasattr(op, f"{prefix}_group") and getattr(op, f"{prefix}_size", 2) > 1:
                    self.tp_groups.add(getattr(op, f"{prefix}_group"))

    def _update(self, module: Any, plans: list[_Plan]) -> None:
        if not plans:
            return
        if module not in self._layers:
            kind = type(module).__name__
            layers = [Layer(f"{kind}.{'+'.join(plan.attributes)}") for plan in plans]
            self._layers[module] = layers
            layers[0].others = layers[1:]
        for layer, plan in zip(self._layers[module], plans, strict=True):
            weight = getattr(module, plan.attributes[0])
            followed = self._followed.get((module, plan.attributes[0]), weight)
            is_stored = stores_codes(weight)
            layer.boxes, layer.dtype = self._boxes(module, plan), weight.dtype
            layer.stored = weakref.ref(followed) if is_stored else None
            layer.is_evaluating = not (module.training or torch.is_grad_enabled())
            layer.is_recast_in_backward = not is_stored and getattr(module, "is_fsdp2", False)
            if getattr(module, "sequence_parallel", False) and getattr(module, "tp_size", 1) > 1:
                layer.sequence_ranks = str(dist.get_process_group_ranks(module.tp_group))
            if name := getattr(module, "name", None):
                self.by_debug_name[name + plan.debug_suffix] = layer
            for operand, quantizer in plan.quantizers.items():
                slot = Slot(layer, operand)
                self._mark(quantizer, slot)
                if is_delayed(quantizer):
                    self.delayed[slot] = quantizer
                    layer.amax_ranks = layer.amax_ranks or _amax_ranks(module)
                else:
                    self.delayed.pop(slot, None)
            if is_stored and (plan.expert is None or plan.expert[0] == 0):
                for tensor in (weight, getattr(followed, "_local_tensor", followed)):
                    self._mark(_quantizer_of(tensor), Slot(layer, "weight"))

    def _mark(self, quantizer: Any, slot: Slot) -> None:
        if quantizer is not None:
            self._slots[quantizer] = slot
            for part in ("rowwise_quantizer", "columnwise_quantizer"):  # of a hybrid quantizer
                self._mark(getattr(quantizer, part, None), slot)

    def _boxes(self, module: Any, plan: _Plan) -> Boxes:
        layout = self._probe.source.layout if self._probe.source else {}
        boxes: list[Placement] = []
        for attribute in plan.attributes:
            weight = getattr(module, attribute)
            if weight in layout:
                boxes += layout[weight]
            elif (followed := self._followed.get((module, attribute))) in layout:
                boxes += _gathered(layout[followed], followed, weight)
            else:
                return ()
        return boxes if plan.expert is None else _of_expert(boxes, *plan.expert)


DEBUG_OPERANDS: dict[str, Operand] = {
    "activation": "input",
    "weight": "weight",
    "gradient": "grad_output",
}


def is_delayed(quantizer: object) -> bool:
    return inherits(quantizer, "Float8Quantizer")


def stores_codes(parameter: torch.Tensor) -> bool:
    """Whether a parameter is kept in FP8 or FP4."""
    local = getattr(parameter, "_local_tensor", parameter)
    if inherits(local, "GroupedTensor"):
        return _quantizer_of(local) is not None
    return inherits(local, "QuantizedTensor")


def _quantizer_of(tensor: Any) -> Any:
    return getattr(
        tensor, "quantizer" if inherits(tensor, "GroupedTensorStorage") else "_quantizer", None
    )


def _amax_ranks(module: Any) -> str:
    meta = module.fp8_meta if hasattr(module, "fp8_meta") else module._fp8_metas["forward"]
    if not dist.is_initialized():
        return "0"
    if not getattr(meta["recipe"], "reduce_amax", True):
        return str(dist.get_rank())
    ranks = dist.get_process_group_ranks(meta["fp8_group"] or dist.group.WORLD)
    return f"{len(ranks)} from {min(ranks)}"


def _family(kind: type) -> set[type]:
    return {kind}.union(*map(_family, kind.__subclasses__()))


def _module_plans(module: Any) -> Iterator[_Plan]:
    """Each GEMM has three forward quantizers (input, weight, output), and two backward ones."""

    def quantizers(index: int) -> dict[Operand, Any]:
        if not module.fp8:
            return {}
        forward, backward = module.quantizers["scaling_fwd"], module.quantizers["scaling_bwd"]
        return {
            "input": forward[3 * index],
            "weight": forward[3 * index + 1],
            "grad_output": backward[2 * index],
        }

    if inherits(module, "LayerNormMLP"):
        for index, name in enumerate(("fc1", "fc2")):
            yield _Plan([f"{name}_weight"], quantizers(index), f".{name}")
    elif inherits(module, "GroupedLinear"):
        for index in range(module.num_gemms):
            yield _expert_plan(module, index, module.num_gemms, quantizers(index))
    elif hasattr(module, "weight_names"):
        yield _Plan(module.weight_names, quantizers(0))


def _op_plans(op: Any) -> Iterator[_Plan]:
    """Each GEMM has two forward quantizers (input, weight), and one backward."""

    def quantizers(index: int) -> dict[Operand, Any]:
        return {
            "input": op.get_quantizer("forward", 2 * index),
            "weight": op.get_quantizer("forward", 2 * index + 1),
            "grad_output": op.get_quantizer("backward", index),
        }

    if inherits(op, "BasicLinear"):
        yield _Plan(["weight"], quantizers(0))
    elif inherits(op, "GroupedLinear"):
        for index in range(op.num_groups):
            yield _expert_plan(op, index, op.num_groups, quantizers(index))


def _expert_plan(module: Any, index: int, count: int, quantizers: dict[Operand, Any]) -> _Plan:
    if getattr(module, "weight", None) is None:
        return _Plan([f"weight{index}"], quantizers, f".gemm_{index}")
    return _Plan(["weight"], quantizers, f".gemm_{index}", (index, count))


def _of_expert(boxes: Boxes, index: int, count: int) -> Boxes:
    """Of a weight [experts, out, in], which is placed whole or expert by expert."""
    if len(boxes) > 1:
        each = len(boxes) // count
        return boxes[index * each : (index + 1) * each]
    box = boxes[0]
    rows = box.size[0] // count
    offset = (box.origin[0] + index * rows, *box.origin[1:])
    return [replace(box, offset=offset, size=(rows, *box.size[1:]))]


def _gathered(boxes: Boxes, sharded: torch.Tensor, weight: torch.Tensor) -> Boxes:
    """Where `weight` lies, which FSDP2 has gathered from `sharded`."""
    if not isinstance(sharded, DTensor) or len(boxes) > 1:
        return boxes
    box = boxes[0]
    shard, whole = (default_boxes(box.name, tensor)[0] for tensor in (sharded, weight))
    origins = zip(box.origin, shard.origin, whole.origin, strict=True)
    return [replace(box, offset=tuple(at - old + new for at, old, new in origins), size=whole.size)]
