"""The places where a library must not be widened, or must not notice that it was."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from types import ModuleType
from typing import Any

import torch
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_map_only

from fp8check.exact.widening import has_subclass, wider
from fp8check.patching import Function, when_imported, wrap

# torchao's scales and casts stay real: an fp32 amax, an fp32 scale and an fp32 product.
_TORCHAO_CASTS = (
    ("torchao.float8.float8_utils", "tensor_to_amax"),
    ("torchao.float8.float8_utils", "amax_to_scale"),
    ("torchao.float8.float8_training_tensor", "_ToFloat8ConstrFunc.forward"),
    ("torchao.float8.fsdp_utils", "precompute_float8_dynamic_scale_for_fsdp"),
)

# These take a dtype that they later expect to find on tensors.
_DTYPE_HOLDERS = (
    ("torch", "set_default_dtype"),
    ("torch.distributed.fsdp._fully_shard._fsdp_api", "MixedPrecisionPolicy.__init__"),
)


def install() -> None:
    for module, path in _TORCHAO_CASTS:
        _wrap_when_imported(module, path, _in_real_precision)
    for name in ("_rebuild_tensor", "_rebuild_tensor_v3"):  # stored bytes keep their dtype
        _wrap_when_imported("torch._utils", name, _unwidened)
    for module, path in _DTYPE_HOLDERS:
        _wrap_when_imported(module, path, _with_wide_dtypes)
    _wrap_when_imported("torch.amp.grad_scaler", "GradScaler.__init__", _without_loss_scaling)
    when_imported("megatron.core.optimizer.clip_grads", _widen_dtype_names)
    when_imported("megatron.core.optimizer", _MegatronTypeNames().install)


def _wrap_when_imported(name: str, path: str, wrapper: Function) -> None:
    when_imported(name, lambda module: wrap(module, path, wrapper))


def _with_wide_dtypes(original: Function, /, *args: Any, **kwargs: Any) -> Any:
    return original(*map(wider, args), **{name: wider(value) for name, value in kwargs.items()})


def _without_loss_scaling(original: Function, scaler: Any, /, *args: Any, **kwargs: Any) -> None:
    """Its kernels are fp32 only, and a power of two changes nothing in float64."""
    original(scaler, *args, **kwargs)
    scaler._enabled = False


def _widen_dtype_names(module: ModuleType) -> None:
    """For a module that asserts dtypes: there, `torch.float32` comes to mean float64."""

    class WideTorch:
        def __getattr__(self, name: str) -> Any:
            return wider(getattr(torch, name))

    vars(module)["torch"] = WideTorch()


def _unwidened(original: Function, /, *args: Any, **kwargs: Any) -> Any:
    with _disable_current_modes():
        return original(*args, **kwargs)


def _in_real_precision(original: Function, /, *args: Any, **kwargs: Any) -> Any:
    with _disable_current_modes(), _RoundMaxima():  # type: ignore[no-untyped-call]
        return original(*args, **kwargs)


class _RoundMaxima(TorchDispatchMode):
    """An amax is that of the values rounded to fp32, since those are what gets cast."""

    _MAXIMA = ("max", "amax", "_foreach_norm", "_foreach_max", "linalg_vector_norm")

    def __torch_dispatch__(
        self,
        func: OpOverload,
        types: Sequence[type],
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        if has_subclass(types):
            return NotImplemented
        result = func(*args, **(kwargs or {}))
        if func.overloadpacket.__name__ not in self._MAXIMA:
            return result
        return tree_map_only(torch.Tensor, lambda value: value.float().to(value.dtype), result)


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
