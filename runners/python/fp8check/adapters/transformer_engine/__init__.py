"""TransformerEngine: its quantized tensors, as its GEMMs receive them."""

from __future__ import annotations

import torch

from fp8check.adapters.transformer_engine.gemms import GemmCapture
from fp8check.probe.adapter import Adapter
from fp8check.probe.source import Source


class TransformerEngine(Adapter):
    def install(self) -> None:
        GemmCapture(self.probe).install()

    def adopt(self, source: Source) -> None:
        if self.settings.exact:
            source.refuse_kernels("transformer_engine", "TransformerEngine")

    def dequantize(self, parameter: torch.Tensor) -> torch.Tensor | None:
        is_quantized = any(base.__name__ == "QuantizedTensor" for base in type(parameter).__mro__)
        return parameter.dequantize() if is_quantized else None
