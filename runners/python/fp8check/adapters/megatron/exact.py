"""Keeps Megatron's optimizers from noticing that they were widened."""

from __future__ import annotations

import inspect
from types import ModuleType
from typing import Any

import torch

from fp8check.exact import widen_dtype_names, with_wide_dtypes
from fp8check.patching import Function, defines, when_imported, wrap, wrap_when_imported

_BUFFERS = "megatron.core.distributed.param_and_grad_buffer"
_FSDP_BUFFERS = "megatron.core.distributed.fsdp.src.megatron_fsdp.param_and_grad_buffer"


def install() -> None:
    when_imported("megatron.core.optimizer.clip_grads", widen_dtype_names)
    when_imported(_FSDP_BUFFERS, _widen_fsdp)
    when_imported("megatron.core.optimizer", _MegatronTypeNames().install)
    when_imported("megatron.core.optimizer.optimizer", _replace_unscaling)
    wrap_when_imported(_BUFFERS, "_ParamAndGradBuffer.__init__", _sharing_whole_buffer)


def _widen_fsdp(buffers: ModuleType) -> None:
    widen_dtype_names(buffers)
    if defines(buffers, "MixedPrecisionPolicy"):
        wrap(buffers, "MixedPrecisionPolicy.__init__", with_wide_dtypes)


def _sharing_whole_buffer(original: Function, /, *args: Any, **kwargs: Any) -> None:
    """MXFP8 weights are gathered as bf16 in half of an fp32 buffer. Widened, they need it all."""
    from megatron.core.fp8_utils import is_mxfp8tensor

    call = inspect.signature(original).bind(*args, **kwargs)
    if call.arguments["ddp_config"].fp8_param_gather:
        held = call.arguments.get("params") or [
            parameter for parameter, _ in call.arguments["params_with_names"]
        ]
        if any(map(is_mxfp8tensor, held)):
            call.arguments["grad_dtype"] = torch.float64
    original(*call.args, **call.kwargs)


def _replace_unscaling(_: ModuleType) -> None:
    """PyTorch's kernel takes its scale and its flag in fp32 only."""

    def unscale(gradients: list[torch.Tensor], found: torch.Tensor, inverse: torch.Tensor) -> None:
        for gradient in gradients:
            found.masked_fill_(~gradient.isfinite().all(), 1.0)
            gradient.mul_(inverse.squeeze())

    vars(torch)["_amp_foreach_non_finite_check_and_unscale_"] = unscale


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
        if config.fp16:  # only bf16 parameters have remainders, and widened ones seem to be bf16
            config.store_param_remainders = False
        return original(*args, **kwargs)

    def _type(self, original: Function, tensor: torch.Tensor, /, *args: Any, **kw: Any) -> Any:
        result = original(tensor, *args, **kw)
        if not isinstance(result, str):
            return result
        is_parameter = isinstance(tensor, torch.nn.Parameter)
        return result.replace(
            "DoubleTensor", self._parameter_type if is_parameter else "FloatTensor"
        )
