"""Records the operands of TransformerEngine's GEMMs, as each GEMM receives them."""

from __future__ import annotations

import functools
import inspect
from collections import Counter
from collections.abc import Iterator
from types import ModuleType
from typing import Any

import torch

from fp8check.adapters.transformer_engine.fake_casts import FakeCasts
from fp8check.adapters.transformer_engine.layers import Layer, Layers, Operand, Slot, is_delayed
from fp8check.adapters.transformer_engine.operands import (
    inherits,
    members_of,
    quantized_part,
    read_cast,
)
from fp8check.adapters.transformer_engine.products import KINDS, Products
from fp8check.adapters.transformer_engine.scales import Scales
from fp8check.patching import (
    Arguments,
    Function,
    defines,
    observe,
    when_imported,
    wrap,
    wrap_when_imported,
)
from fp8check.probe.fp8_uses import Fp8Use
from fp8check.probe.session import Probe
from fp8check.record import Scaling

_GEMMS = ("general_gemm", "general_grouped_gemm", "general_grouped_gemm_for_grouped_tensor")
_MODULE_BASE = "transformer_engine.pytorch.module.base"
# By a GEMM's layout: its operands A and B.
_LAYOUTS: dict[str, tuple[Operand, Operand]] = {
    "TN": ("weight", "input"),
    "NN": ("weight", "grad_output"),
    "NT": ("input", "grad_output"),
}


class Gemms:
    def __init__(self, probe: Probe, layers: Layers, scales: Scales) -> None:
        self._probe = probe
        self._layers = layers
        self._scales = scales
        self._products = Products(probe, layers)
        self._fake_casts = FakeCasts(layers)
        self._casts: Counter[Layer] = Counter()  # in this step, of weights that can be cached

    def install(self) -> None:
        self._fake_casts.install()
        when_imported("transformer_engine.pytorch.cpp_extensions.gemm", self._patch)
        when_imported(_MODULE_BASE, self._patch_cache)
        wrap_when_imported(
            _MODULE_BASE, "TransformerEngineBaseModule.init_fp8_metadata", self._module_runs
        )
        wrap_when_imported(
            "transformer_engine.pytorch.graph",
            "make_graphed_callables",
            self._probe.graphs.rehearse,
        )

    def end_step(self) -> None:
        self._casts.clear()

    def _module_runs(self, original: Function, module: Any, /, *args: Any, **kwargs: Any) -> None:
        """A GEMM in high precision never sees the bytes that its weight was decoded from."""
        original(module, *args, **kwargs)
        if self._is_wanted():
            with self._probe.working():
                decoded = self._layers.decoded_parameters(module)
                for tensor, layer in self._matrices(decoded, columnwise=False):
                    self._weight(tensor, layer, columnwise=False)

    def _patch_cache(self, base: ModuleType) -> None:
        def count(call: Arguments) -> None:
            quantizer = getattr(call["quantizer"], "parent_quantizer", call["quantizer"])
            slot = self._layers.slot_of_quantizer(quantizer)
            if call["update_workspace"] and slot and not self._probe.graphs.is_rehearsing:
                self._casts[slot.layer] += 1

        older = "TransformerEngineBaseModule.get_weight_workspace"
        observe(base, older if defines(base, older) else "quantize_weight", count)

    def _patch(self, module: ModuleType) -> None:
        for name in _GEMMS:
            if name == _GEMMS[0] or defines(module, name):
                signature = inspect.signature(getattr(module, name))
                wrap(module, name, functools.partial(self._gemm, signature))

    def _gemm(
        self, signature: inspect.Signature, original: Function, /, *args: Any, **kwargs: Any
    ) -> Any:
        call = signature.bind(*args, **kwargs).arguments
        with self._probe.working():
            finishers = self._products.begin(call) if self._is_wanted() else []
        # An overlapped all-gather fills its operand only while the GEMM runs.
        result = original(*args, **kwargs)
        if call.get("ub") is not None:
            for feature in ("overlap.tp", "tp", "sp"):
                self._probe.count(feature)
        with self._probe.working():
            features = self._read(call)
            for finish in finishers:
                finish(result)
        for feature in features:
            self._probe.count(feature)
        return result

    def _is_wanted(self) -> bool:
        return self._probe.graphs.is_recording or self._probe.is_capturing

    def _read(self, call: Arguments) -> list[str]:
        """The features that the GEMM counts for."""
        layout = call.get("layout", "TN")
        first, second = _LAYOUTS[layout]
        a_columnwise, b_columnwise = layout[0] == "N", layout[1] == "T"
        a_side = list(self._matrices(call["A"], columnwise=a_columnwise))
        b_side = list(self._matrices(call["B"], columnwise=b_columnwise))
        for weight in call["A"] if isinstance(call["A"], list | tuple) else [call["A"]]:
            if faked := self._fake_casts.behind(weight, columnwise=a_columnwise):
                self._weight(*faked, columnwise=a_columnwise)
        for index, (tensor, layer) in enumerate(a_side):
            if tensor is not None and first == "weight":
                self._weight(tensor, layer, columnwise=a_columnwise)
            if tensor is not None and layer is not None:
                self._scales.add_use(Slot(layer, first), tensor, columnwise=a_columnwise)
            # An operand may come quantized from the module before, with that one's quantizer.
            other, own = b_side[index] if index < len(b_side) else (None, None)
            if other is not None and (owner := layer or own) is not None:
                self._scales.add_use(Slot(owner, second), other, columnwise=b_columnwise)
        if all(tensor is None for tensor, _ in a_side + b_side):
            return []
        is_cast = first == "weight" and any(layer and not layer.stored for _, layer in a_side)
        return ["fp8", f"fp8.{KINDS[layout]}", *["fp8.weight_cast"] * is_cast]

    def _matrices(self, operand: Any, *, columnwise: bool) -> Iterator[tuple[Any, Layer | None]]:
        """Each matrix of an operand, or None for one in high precision, and its layer."""
        if isinstance(operand, list | tuple):
            for member in operand:
                yield from self._matrices(member, columnwise=columnwise)
        elif inherits(operand, "GroupedTensorStorage"):
            slot = self._layers.slot_of(operand)
            layers = [slot.layer, *slot.layer.others] if slot else [None] * operand.num_tensors
            members = (quantized_part(each, columnwise=columnwise) for each in members_of(operand))
            yield from zip(members, layers, strict=True)
        else:
            tensor = quantized_part(operand, columnwise=columnwise)
            slot = self._layers.slot_of(tensor)
            yield tensor, slot.layer if slot else None

    def _weight(self, tensor: Any, layer: Layer | None, *, columnwise: bool) -> None:
        if not self._is_wanted():
            return
        if layer is None:
            self._probe.refuse(
                "a TransformerEngine GEMM got an FP8 weight that none of its modules or ops had "
                "cast, so the probe cannot name it: run it through te.Linear or te.ops, outside "
                "torch.compile"
            )
        if not layer.boxes:
            self._probe.refuse(
                f"the FP8 weight {layer.label} is in no model that the probe follows: pass every "
                "model that runs in FP8 to fp8check.attach"
            )
        use = self._use(tensor, layer, columnwise)
        self._probe.graphs.each_time(functools.partial(self._capture, use))

    def _capture(self, use: Fp8Use) -> None:
        if self._probe.is_capturing:
            self._probe.capture_fp8(lambda: use)

    def _use(self, tensor: Any, layer: Layer, columnwise: bool) -> Fp8Use:
        cast = read_cast(tensor, columnwise=columnwise)
        source = self._probe.source
        assert source is not None
        via, fields = layer.dtype, dict[str, object]()
        stored = layer.stored() if layer.stored else None
        if stored is not None and any(master.weight is stored for master in source.masters):
            # FusedAdam casts its own master straight to FP8. Other optimizers keep none.
            states = (optimizer.state.get(stored, {}) for optimizer in source.optimizers)
            via = torch.float32
            if not any("master_param" in state for state in states):
                fields["is_master"] = True
        elif stored is not None and any(
            master.parameter is stored and inherits(master.weight, "QuantizedTensor")
            for master in source.masters
        ):
            via = torch.float32  # so does an optimizer that is given a fragment of the bytes
        if cast.tensor_scale is not None:
            fields |= {"format": cast.format, "tensor_scale": cast.tensor_scale}
        graphs = self._probe.graphs
        is_cached = self._casts[layer] == 1 and not graphs.is_recording
        return Fp8Use(
            "fp8_columnwise" if columnwise else "fp8",
            layer.boxes,
            graphs.lasting(cast.codes.reshape(-1, *layer.boxes[0].size[1:])),
            Scaling(
                scale_inv=graphs.lasting(cast.scale_inv), block=cast.block, via=via, fields=fields
            ),
            may_be_recast=is_delayed(tensor._quantizer) and not (stored is not None or is_cached),
        )
