"""The few places where TransformerEngine's Python must be told about the emulation."""

from __future__ import annotations

import operator
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any

import torch

from fp8check.patching import Function, defines, when_imported, wrap
from fp8check.probe import cpu_for_cuda

_RECIPE_CHECKS = ("fp8", "fp8_block_scaling", "mxfp8", "nvfp4")

# These compare a device's type with "cuda". On the CPU they would fail, or skip their work.
_OFFLOAD = "cpu_offload", "OffloadableLayerState._check_if_offload"
_DEVICE_CHECKS = (
    _OFFLOAD,
    ("tensor.storage.mxfp8_tensor_storage", "_FromMXFP8Func.forward"),
    ("tensor.storage.nvfp4_tensor_storage", "_FromNVFP4Func.forward"),
)

_SMALLEST_OFFLOADED = 256 * 1024  # elements: more than any activation of a test model has

_ADAM_STATE_DTYPES = ("master_weight_dtype", "exp_avg_dtype", "exp_avg_sq_dtype")


def apply(front_end: ModuleType) -> None:
    _allow_every_recipe(sys.modules[front_end.fp8_autocast.__module__])
    _replace_constant(front_end, *_OFFLOAD, _SMALLEST_OFFLOADED, 2)  # a scale stays where it is
    if cpu_for_cuda.is_installed():
        for name, path in _DEVICE_CHECKS:
            _replace_constant(front_end, name, path, "cuda", "cpu")


def _allow_every_recipe(quantization: ModuleType) -> None:
    """The default recipe stays that of the device, which is MXFP8 only on Blackwell."""
    device_has_mxfp8 = quantization.check_mxfp8_support

    def default_recipe(original: Function, /) -> Any:
        return original() if device_has_mxfp8()[0] else quantization.DelayedScaling()

    wrap(quantization, "get_default_fp8_recipe", default_recipe)
    for recipe in _RECIPE_CHECKS:
        if defines(quantization, f"check_{recipe}_support"):
            wrap(quantization, f"check_{recipe}_support", lambda _: (True, ""))


def _replace_constant(front_end: ModuleType, name: str, path: str, old: Any, new: Any) -> None:
    """The function's logic stays its own. Older releases have neither it nor the need."""
    module = sys.modules.get(f"{front_end.__name__}.{name}")
    if module is not None and defines(module, path):
        function = operator.attrgetter(path)(module)
        constants = tuple(new if value == old else value for value in function.__code__.co_consts)
        function.__code__ = function.__code__.replace(co_consts=constants)


def accept_float64(front_end: ModuleType) -> None:
    """Its checks of dtypes then pass, and it takes the paths of a bf16 model."""
    dtypes = front_end.constants.TE_DType
    dtypes[torch.float64] = dtypes[torch.float32]
    for namespace in _namespaces():
        _widen_dtype_names(namespace)
    wrap(front_end.optimizers, "FusedAdam.__init__", _with_wide_state)
    when_imported("nvdlfw_inspect.registry", _widen_debug_features)


def _namespaces() -> Iterator[dict[str, Any]]:
    for name, module in list(sys.modules.items()):
        if name.startswith("transformer_engine.") and module is not None:
            yield vars(module)


class _WideTorch:
    """fp16 keeps its meaning, or a parameter would seem to be fp16 and bf16 at once."""

    float = float32 = bfloat16 = torch.float64

    def __getattr__(self, name: str) -> Any:
        return getattr(torch, name)


def _widen_dtype_names(namespace: dict[str, Any]) -> None:
    if namespace.get("torch") is torch:
        namespace["torch"] = _WideTorch()


def _with_wide_state(original: Function, /, *args: Any, **kwargs: Any) -> None:
    """Narrow state is scaled shard by shard, so its rounding would depend on the layout."""
    original(*args, **kwargs | dict.fromkeys(_ADAM_STATE_DTYPES, torch.float64))


def _widen_debug_features(registry: ModuleType) -> None:
    """Features are run from their files, and never appear in `sys.modules`."""

    def register(original: Function, /, *args: Any, **kwargs: Any) -> Any:
        _widen_dtype_names(sys._getframe(2).f_globals)  # above this function and its wrapper
        return original(*args, **kwargs)

    wrap(registry, "Registry.register_feature", register)
