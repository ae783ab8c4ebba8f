"""Samples the operands and the result of TransformerEngine's GEMMs."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch

from fp8check.adapters.transformer_engine.layers import Layer, Layers
from fp8check.adapters.transformer_engine.operands import quantized_part, read_cast
from fp8check.patching import Arguments
from fp8check.probe.gemms import Gemm, GemmSamples, corner, spread
from fp8check.probe.session import Probe

KINDS = {"TN": "fprop", "NN": "dgrad", "NT": "wgrad"}


@dataclass(frozen=True)
class _Product:
    """One GEMM of a call: B x A, each in the orientation that `layout` says."""

    a: Any
    b: Any
    out: torch.Tensor | None
    bias: torch.Tensor | None
    changes_output: bool


class Products:
    def __init__(self, probe: Probe, layers: Layers) -> None:
        self._layers = layers
        self._samples = GemmSamples(probe)

    def begin(self, call: Arguments) -> list[Callable[[Any], None]]:
        """Before a call. Each of the answers then takes what the call returned."""
        layout, finishers = call.get("layout", "TN"), []
        for product in _products_of(call):
            a = quantized_part(product.a, columnwise=layout[0] == "N")
            b = quantized_part(product.b, columnwise=layout[1] == "T")
            slot = self._layers.slot_of(b if layout == "NT" else a)
            if a is None or b is None or slot is None or not slot.layer.boxes:
                continue
            gemm = Gemm(slot.layer.boxes[0].name, KINDS[layout])
            if self._samples.wants(gemm) and not slot.layer.is_evaluating:
                finishers.append(self._finisher(call, gemm, slot.layer, product, (a, b)))
        return finishers

    def _finisher(
        self, call: Arguments, gemm: Gemm, layer: Layer, product: _Product, parts: tuple[Any, Any]
    ) -> Callable[[Any], None]:
        if reason := _why_not(call, product):
            return lambda _: self._samples.add(gemm, {"left_out": reason})
        earlier = None
        if call.get("accumulate") and product.out is not None:
            earlier = corner(product.out).double() * (call.get("beta") or 1)

        def finish(returned: Any) -> None:
            a = read_cast(parts[0], columnwise=gemm.kind != "fprop")
            b = read_cast(parts[1], columnwise=gemm.kind == "wgrad")
            if a.codes.numel() == 0 or b.codes.numel() == 0:
                return
            out = returned[0] if product.out is None else product.out
            result, addend = corner(out), earlier
            if product.bias is not None and not call.get("grad"):
                bias = product.bias[spread(len(product.bias), out.device)].double()
                addend = bias.expand_as(result) + (0 if earlier is None else earlier)
            fields: dict[str, object] = {
                "left": b.sampled(transposed=gemm.kind == "wgrad") * (call.get("alpha") or 1),
                "right": a.sampled(transposed=gemm.kind != "fprop"),
                "result": result,
                "addend": addend,
                "fast": a.block is None and not call.get("use_split_accumulator"),
            }
            # Each rank rounds an FP4 gradient with its own draws.
            if (side := _gathered_side(layer, gemm.kind)) and b.format != "E2M1":
                fields[f"{side}_gathered_by"] = layer.sequence_ranks
            self._samples.add(gemm, fields)

        return finish


def _products_of(call: Arguments) -> Iterator[_Product]:
    quantizers = call.get("quantization_params")
    if not isinstance(call["A"], list | tuple):
        yield _Product(call["A"], call["B"], call.get("out"), call.get("bias"), _casts(quantizers))
        return
    if not isinstance(call["out"], list | tuple):
        return
    outs = call["out"][0].split(call["m_splits"]) if call.get("single_output") else call["out"]
    quantizers = quantizers or [None] * len(outs)
    for index, (a, b) in enumerate(zip(call["A"], call["B"], strict=True)):
        bias = call["bias"][index] if call.get("use_bias") and not call.get("grad") else None
        yield _Product(a, b, outs[index], bias, _casts(quantizers[index]))


def _casts(quantizer: Any) -> bool:
    """Whether an output's quantizer changes it. A debug one may only watch."""
    if hasattr(quantizer, "rowwise_tensor_plan") and quantizer.parent_quantizer is None:
        return bool(quantizer.rowwise_tensor_plan == "modify_tensor()")
    return quantizer is not None


def _why_not(call: Arguments, product: _Product) -> str:
    if call.get("ub") is not None:
        return "user buffers carry their operands or results"
    if call.get("gelu"):
        return "their kernel also applies GELU"
    return "their kernel also casts the result" if product.changes_output else ""


def _gathered_side(layer: Layer, kind: str) -> str | None:
    """Sequence parallelism gathers a column-parallel input, and a row-parallel gradient."""
    if layer.sequence_ranks is None:
        return None
    box = layer.boxes[0]
    if box.size[-1] == box.shape[-1]:
        return {"fprop": "left", "wgrad": "right"}.get(kind)
    return None if kind == "fprop" else "left"
