"""TransformerEngine, over its real kernels or our emulation of them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import torch
from torch.distributed.tensor import DTensor

from fp8check import emulation
from fp8check.adapters.transformer_engine import features, optimizers
from fp8check.adapters.transformer_engine.gemms import Gemms
from fp8check.adapters.transformer_engine.layers import Layers, is_delayed, stores_codes
from fp8check.adapters.transformer_engine.operands import inherits, members_of
from fp8check.adapters.transformer_engine.scales import Scales
from fp8check.adapters.transformer_engine.statistics import Statistics
from fp8check.probe.adapter import Adapter, OptimizerState, library_class
from fp8check.probe.source import Source

if TYPE_CHECKING:
    from fp8check.probe.session import Probe


class TransformerEngine(Adapter):
    def __init__(self, probe: Probe) -> None:
        super().__init__(probe)
        self._layers = Layers(probe)
        self._scales = Scales(probe, self._layers)
        self._gemms = Gemms(probe, self._layers, self._scales)

    def prepare(self) -> None:
        if self.settings.exact or self.settings.cpu_for_cuda:
            emulation.install()

    def widen(self) -> None:
        emulation.widen()

    def install(self) -> None:
        self._layers.install()
        self._scales.install()
        self._gemms.install()
        Statistics(self.probe, self._layers).install()
        features.install(self.probe, self._layers)

    def adopt(self, source: Source) -> None:
        if emulation.is_active():
            self.probe.note("TransformerEngine's kernels were emulated")
        elif self.settings.exact:  # it was imported before the probe started
            source.refuse_kernels("transformer_engine", "TransformerEngine")
        self._layers.adopt(source)

    def describe(self) -> dict[str, object]:
        return {"kernels": "emulated"} if emulation.is_active() else {}

    def end_step(self) -> None:
        self._scales.write()
        self._gemms.end_step()

    def read_optimizer(
        self, optimizer: torch.optim.Optimizer, group: Mapping[str, Any], tensor: torch.Tensor
    ) -> OptimizerState | None:
        kind = library_class(optimizer, "transformer_engine")
        if stores_codes(tensor) and not getattr(optimizer, "master_weights", False):
            # Each of its in-place operators rounds the weight again.
            return OptimizerState({"algorithm": f"{type(optimizer).__name__} on quantized weights"})
        if kind is not None and inherits(optimizer, "FusedAdam"):
            return optimizers.read_adam(optimizer, group, tensor)
        if kind is not None and inherits(optimizer, "FusedSGD"):
            return optimizers.read_sgd(optimizer, group, tensor)
        return None

    def dequantize(self, parameter: torch.Tensor) -> torch.Tensor | None:
        if isinstance(parameter, DTensor):
            values = self.dequantize(parameter._local_tensor)
            if values is None:
                return None
            return DTensor.from_local(
                values,
                parameter.device_mesh,
                parameter.placements,
                shape=parameter.shape,
                stride=parameter.stride(),
            )
        if inherits(parameter, "GroupedTensor"):
            members = members_of(parameter)
            if stores_codes(parameter):
                members = [member.dequantize(dtype=parameter.dtype) for member in members]
            return torch.stack(members)
        return parameter.dequantize() if stores_codes(parameter) else None

    def quantize_into(self, parameter: torch.Tensor, values: torch.Tensor) -> None:
        local, values = (getattr(each, "_local_tensor", each) for each in (parameter, values))
        quantizer: Any = getattr(local, "_quantizer", None)
        if is_delayed(quantizer):
            quantizer.amax.zero_()  # it holds that of the weights that are replaced
        if isinstance(parameter, DTensor) and hasattr(quantizer, "with_amax_reduction"):
            # FSDP2 gathers bytes, so its shards need one scale.
            quantizer = quantizer.copy()
            quantizer.with_amax_reduction = True
            quantizer.amax_reduction_group = parameter.device_mesh.get_group(
                parameter.device_mesh.ndim - 1
            )
            quantizer.update_quantized(values, local)
        else:
            local.copy_(values)
        masters = self.probe.source.masters if self.probe.source else ()
        if hasattr(local, "_columnwise_data") and any(each.weight is parameter for each in masters):
            # Its rowwise copy is all that the optimizer sees, so the other one must come from it.
            local.copy_(local.dequantize())
