"""Keeps Megatron's optimizers from noticing that they were widened."""

from __future__ import annotations

import inspect
from types import ModuleType
from typing import Any

import torch

from fp8check.exact import widen_dtype_names
from fp8check.patching import Function, when_imported, wrap


def install() -> None:
    when_imported("megatron.core.optimizer.clip_grads", widen_dtype_names)
    when_imported("megatron.core.optimizer", _MegatronTypeNames().install)


class _MegatronTypeNames:
    """Megatron's optimizers choose their path by `Tensor.type()`, and refuse float64.

    They are told the types of a run that is not widened, so a bf16 model keeps separate masters.
    """

    def __init__(self) -> None:
        self._parameter_type = "FloatTensor"

    def install(self, optimizers: ModuleType) -> None:
        wrap(optimizers, "get_megatron_optimizer", self._get_optimizer)
        wrap(torch, "Tensor.type", self._type)

    def _get_optimizer(self, original: Function, /, *args: Any, **kwargs: Any) -> Any:
        config = inspect.signature(original).bind(*args, **kwargs).arguments["config"]
        self._parameter_type = "BFloat16Tensor" if config.bf16 or config.fp16 else "FloatTensor"
        return original(*args, **kwargs)

    def _type(self, original: Function, tensor: torch.Tensor, /, *args: Any, **kw: Any) -> Any:
        result = original(tensor, *args, **kw)
        if not isinstance(result, str):
            return result
        is_parameter = isinstance(tensor, torch.nn.Parameter)
        return result.replace(
            "DoubleTensor", self._parameter_type if is_parameter else "FloatTensor"
        )
