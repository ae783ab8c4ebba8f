"""Captures the weights that torchao's float8 GEMMs receive, and a sample of each product."""

from __future__ import annotations

import functools
from types import ModuleType
from typing import Any

import torch

from fp8check.adapters.pytorch.source import named_modules
from fp8check.exact import in_real_precision
from fp8check.patching import Arguments, Function, observe, when_imported, wrap_when_imported
from fp8check.probe.adapter import Adapter
from fp8check.probe.features import Site, always, count_at
from fp8check.probe.fp8_uses import Fp8Use
from fp8check.probe.gemms import Gemm, GemmSamples, corner, spread
from fp8check.probe.layout import Boxes, default_boxes, local_tensor
from fp8check.probe.session import Probe
from fp8check.probe.source import Source
from fp8check.record import Scaling

# The scales and casts stay real under `exact`.
_CASTS = (
    ("torchao.float8.float8_utils", "tensor_to_amax"),
    ("torchao.float8.float8_utils", "amax_to_scale"),
    ("torchao.float8.float8_training_tensor", "_ToFloat8ConstrFunc.forward"),
    ("torchao.float8.fsdp_utils", "precompute_float8_dynamic_scale_for_fsdp"),
)
# By the roles of its operands: a GEMM's name, and that of its settings.
_GEMMS = {
    frozenset({"INPUT", "WEIGHT"}): ("fprop", "output"),
    frozenset({"GRAD_OUTPUT", "WEIGHT"}): ("dgrad", "grad_input"),
    frozenset({"GRAD_OUTPUT", "INPUT"}): ("wgrad", "grad_weight"),
}
_FSDP = "torch.distributed.fsdp._fully_shard._fsdp_collectives"
_GATHER = Site(
    "torchao.float8.fsdp_utils",
    "WeightWithDynamicFloat8CastTensor.fsdp_post_all_gather",
    always("fp8_param_gather"),
)


class Torchao(Adapter):
    def __init__(self, probe: Probe) -> None:
        super().__init__(probe)
        # Each layer has its own `linear_mm_config` object, and hands it to its FP8 operands.
        self._layers: dict[int, tuple[Any, torch.Tensor]] = {}
        self._boxes: dict[int, Boxes] = {}
        self._samples = GemmSamples(probe)

    def widen(self) -> None:
        for module, path in _CASTS:
            wrap_when_imported(module, path, in_real_precision)

    def install(self) -> None:
        def patch_operators(operators: ModuleType) -> None:
            observe(operators, "preprocess_addmm", self._before_gemm)
            table = operators.FLOAT8_OPS_TABLE
            for operator, run in list(table.items()):
                if run is operators.allgather_fp8:
                    table[operator] = functools.partial(_gather_activation, run)
                elif run in (operators.float8_mm, operators.float8_addmm):
                    table[operator] = functools.partial(self._multiply, run)

        when_imported("torchao.float8.float8_ops", patch_operators)
        wrap_when_imported(_FSDP, "DefaultAllGather.__call__", _gather_weights)
        count_at(self.probe, [_GATHER])

    def adopt(self, source: Source) -> None:
        self._layers, self._boxes = _fp8_layers(source), {}

    def _before_gemm(self, operands: Arguments) -> None:
        self.probe.count("fp8")
        other, weight, source = operands["a"], operands["b"], self.probe.source
        if other._linear_mm_config.output.emulate:
            self.probe.note("torchao's FP8 GEMMs were emulated")
        if source is None or weight._gemm_input_role.name != "WEIGHT":
            return
        if not self.probe.is_capturing:
            return
        key = id(weight._linear_mm_config)
        if key not in self._layers:  # a layer may be converted after the optimizer is made
            self._layers |= _fp8_layers(source)
        if key not in self._layers:
            self.probe.refuse(
                "an FP8 layer belongs to no model that the probe follows, so its weight cannot be "
                "checked: pass every model, in one nn.ModuleDict, to fp8check.attach"
            )
        is_forward = other._gemm_input_role.name == "INPUT"
        self.probe.capture_fp8(lambda: self._use(weight, is_forward=is_forward))

    def _multiply(self, original: Function, operator: Function, args: Any, kwargs: Any) -> Any:
        result = original(operator, args, kwargs)
        *bias, a, b = args
        source, layer = self.probe.source, self._layers.get(id(a._linear_mm_config))
        if source is None or layer is None or not self.probe.is_capturing:
            return result
        kind, setting = _GEMMS[frozenset({a._gemm_input_role.name, b._gemm_input_role.name})]
        gemm = Gemm(source.layout[layer[1]][0].name, kind)
        if self._samples.wants(gemm) and result.numel() > 0:
            config = getattr(a._linear_mm_config, setting)
            with self.probe.working():
                sample = corner(result)
                addend = bias[0][spread(len(bias[0]), result.device)] if bias else None
                # The rowwise kernel writes bf16, and scales or a bias may be applied after it.
                is_rowwise = a._scale.dim() == 2 and not config.emulate
                fields = {
                    "left": _sampled(a._data, a._scale),
                    "right": _sampled(b._data.t(), b._scale.t()),
                    "result": sample.bfloat16() if is_rowwise else sample,
                    "addend": None if addend is None else addend.expand_as(sample),
                    "roundings": 1 + is_rowwise + len(bias),
                    "fast": config.use_fast_accum,
                }
                self._samples.add(gemm, fields)
        return result

    def _use(self, weight: Any, *, is_forward: bool) -> Fp8Use:
        key = id(weight._linear_mm_config)
        layer, master = self._layers[key]
        if key not in self._boxes:
            self._boxes[key] = self._boxes_in_gemm(layer, master)
        boxes = self._boxes[key]
        codes, scale = local_tensor(weight._data), local_tensor(weight._scale)
        if is_forward:  # forward multiplies by the transpose
            codes, scale = codes.t(), scale.t()
        # FSDP's FP8 all-gather casts the master itself; otherwise the gathered copy is cast.
        gathered = getattr(layer.weight, "_local_tensor", layer.weight)
        via = None if hasattr(gathered, "_gemm_input_role") else gathered.dtype
        scaling = _scaling(scale, boxes, via)
        return Fp8Use("fp8" if is_forward else "fp8_columnwise", boxes, codes, scaling)

    def _boxes_in_gemm(self, layer: Any, master: torch.Tensor) -> Boxes:
        """While a layer runs, FSDP has swapped its sharded weight for the gathered one."""
        assert self.probe.source is not None
        boxes = self.probe.source.layout[master]
        return boxes if layer.weight is master else default_boxes(boxes[0].name, layer.weight)


def _sampled(codes: torch.Tensor, scale: torch.Tensor) -> torch.Tensor:
    rows = spread(len(codes), codes.device)
    values = codes.view(torch.uint8)[rows].view(codes.dtype).float()
    return values / scale.expand(codes.shape)[rows].float()


def _gather_weights(
    original: Function, /, gather: Any, output_tensor: Any, input_tensor: Any, *args: Any, **kw: Any
) -> Any:
    """Gloo refuses FP8 tensors, which FSDP sends where a group holds nothing else."""
    if input_tensor.is_floating_point() and input_tensor.element_size() == 1:
        output_tensor, input_tensor = (t.view(torch.uint8) for t in (output_tensor, input_tensor))
    return original(gather, output_tensor, input_tensor, *args, **kw)


def _gather_activation(original: Function, operator: Function, /, *args: Any, **kw: Any) -> Any:
    def as_bytes(codes: torch.Tensor, *rest: Any, **options: Any) -> Any:
        return operator(codes.view(torch.uint8), *rest, **options).view(codes.dtype)

    return original(as_bytes, *args, **kw)


def _fp8_layers(source: Source) -> dict[int, tuple[Any, torch.Tensor]]:
    """By their settings' id. FSDP1 leaves only the name of a layer's weight."""
    by_name = {boxes[0].name: weight for weight, boxes in source.layout.items()}
    layers: list[tuple[str, Any]] = [each for top in source.modules for each in named_modules(top)]
    found = {}
    for path, layer in layers:
        if hasattr(layer, "linear_mm_config"):
            own = getattr(layer, "weight", None)
            weight = own if own in source.layout else by_name.get(f"{path}.weight")
            if weight is not None:
                found[id(layer.linear_mm_config)] = (layer, weight)
    return found


def _scaling(scale: torch.Tensor, boxes: Boxes, via: torch.dtype | None) -> Scaling:
    """An axiswise scale covers a whole row or column of the global weight."""
    if scale.dim() < 2:
        return Scaling(scale=scale.reshape(1), via=via)
    (rows, columns), (row, column) = boxes[0].shape, boxes[0].origin
    if scale.shape[1] == 1:
        return Scaling(scale=scale, block=(1, columns), block_offset=(0, column), via=via)
    return Scaling(scale=scale, block=(rows, 1), block_offset=(row, 0), via=via)
