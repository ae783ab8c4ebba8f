"""Captures the weight operands of TransformerEngine's FP8 GEMMs.

Written against the source of TransformerEngine 2.20, and tested only against stand-ins.
"""

from __future__ import annotations

import functools
from types import ModuleType
from typing import Any

import torch

from fp8check.adapters.transformer_engine.tensors import read_operand, scale_addresses
from fp8check.patching import Arguments, Function, defines, observe, when_imported, wrap
from fp8check.probe.fp8_uses import UNKNOWN_WEIGHT, Fp8Use
from fp8check.probe.session import Probe

_ROLES = {"TN": "fp8", "NN": "fp8_columnwise"}  # by GEMM layout; wgrad, NT, has no weight


class GemmCapture:
    def __init__(self, probe: Probe) -> None:
        self._probe = probe
        # Backward may get another Python object for the same weight, but with the same scales.
        self._weight_at: dict[int, torch.Tensor] = {}

    def install(self) -> None:
        when_imported("transformer_engine.pytorch.module.base", self._patch_weight_cast)
        when_imported("transformer_engine.pytorch.cpp_extensions.gemm", self._patch_gemms)

    def _patch_weight_cast(self, base: ModuleType) -> None:
        older = "TransformerEngineBaseModule.get_weight_workspace"
        wrap(base, older if defines(base, older) else "quantize_weight", self._cast_weight)

    def _patch_gemms(self, gemm: ModuleType) -> None:
        observe(gemm, "general_gemm", self._before_gemm)
        observe(gemm, "general_grouped_gemm", self._before_gemm)

    def _cast_weight(self, original: Function, /, *args: Any, **kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        operand = result[0] if isinstance(result, tuple) else result
        for address in scale_addresses(operand):
            self._weight_at[address] = kwargs["tensor"]
        return result

    def _before_gemm(self, call: Arguments) -> None:
        if call.get("ub") is not None:
            self._probe.count("overlap.tp")
        for operand in call["A"] if isinstance(call["A"], list | tuple) else [call["A"]]:
            if addresses := scale_addresses(operand):
                self._probe.count("fp8")
                if call["layout"] in _ROLES and self._probe.is_capturing:
                    self._capture(_ROLES[call["layout"]], operand, addresses)

    def _capture(self, role: str, operand: Any, addresses: list[int]) -> None:
        assert self._probe.source is not None
        weight = next((self._weight_at[key] for key in addresses if key in self._weight_at), None)
        if weight in self._probe.source.layout:
            self._probe.capture_fp8(functools.partial(self._use, role, weight, operand))
        else:
            self._probe.note(UNKNOWN_WEIGHT)

    def _use(self, role: str, weight: torch.Tensor, operand: Any) -> Fp8Use:
        assert self._probe.source is not None
        # A master reaches FP8 through the model's dtype, also with FP8 parameters.
        codes, scaling = read_operand(operand, weight, columnwise=role == "fp8_columnwise")
        return Fp8Use(role, self._probe.source.layout[weight], codes, scaling, may_be_recast=True)
