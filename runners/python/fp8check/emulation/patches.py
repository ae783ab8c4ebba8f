"""The few places where TransformerEngine's Python must be told about the emulation."""

from __future__ import annotations

import importlib.abc
import importlib.util
import inspect
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any
from unittest import mock

import torch

from fp8check.patching import Function, defines, when_imported, wrap, wrap_when_imported
from fp8check.probe import cpu_for_cuda

_RECIPE_CHECKS = ("fp8", "fp8_block_scaling", "mxfp8", "nvfp4")

# These compare a device's type with "cuda". On the CPU they would fail, or skip their work.
_DEVICE_CHECKERS = (
    "cpu_offload",
    "module.grouped_linear",
    "ops.fused.userbuffers_backward_linear",
    "ops.fused.userbuffers_forward_linear",
    "tensor.storage.mxfp8_tensor_storage",
    "tensor.storage.nvfp4_tensor_storage",
)

# Whether grouped tensors are used with a recipe depends on the device.
_GROUPED_CHECKS = (
    ("module.grouped_linear", "is_module_grouped_tensor_path_supported"),
    ("ops.basic.grouped_linear", "is_op_fuser_grouped_tensor_path_supported"),
)

_SMALLEST_OFFLOADED = 256 * 1024  # elements: more than any activation of a test model has

_ADAM_STATE_DTYPES = ("master_weight_dtype", "exp_avg_dtype", "exp_avg_sq_dtype")


def apply(front_end: ModuleType) -> None:
    """An older release may lack a module or a function, and then also the need for its patch."""

    def module(name: str) -> ModuleType:
        return sys.modules.get(f"{front_end.__name__}.{name}") or ModuleType(name)

    _allow_every_recipe(sys.modules[front_end.fp8_autocast.__module__])
    for name, path in _GROUPED_CHECKS:
        if defines(module(name), path):
            wrap(module(name), path, _on_the_recipes_own_device)
    _for_each_debug_feature(_allow_every_statistic)
    _replace_constant(module("cpu_offload"), _SMALLEST_OFFLOADED, 2)  # a lone scale still stays
    if cpu_for_cuda.is_installed():
        for name in _DEVICE_CHECKERS:
            _replace_constant(module(name), "cuda", "cpu")


def _allow_every_recipe(quantization: ModuleType) -> None:
    """The default recipe stays that of the device, which is MXFP8 only on Blackwell."""
    device_has_mxfp8 = quantization.check_mxfp8_support

    def default_recipe(original: Function, /) -> Any:
        return original() if device_has_mxfp8()[0] else quantization.DelayedScaling()

    wrap(quantization, "get_default_fp8_recipe", default_recipe)
    for recipe in _RECIPE_CHECKS:
        if defines(quantization, f"check_{recipe}_support"):
            wrap(quantization, f"check_{recipe}_support", lambda _: (True, ""))


def _for_each_debug_feature(change: Callable[[Any], None]) -> None:
    """Features are run from their files, and never appear in `sys.modules`."""

    def register(original: Function, /, *args: Any, **kwargs: Any) -> Function:
        def decorate(feature: type) -> Any:
            change(feature)
            return original(*args, **kwargs)(feature)

        return decorate

    wrap_when_imported("nvdlfw_inspect.registry", "Registry.register_feature", register)


def _allow_every_statistic(feature: Any) -> None:
    def on_blackwell(original: Function, /, *args: Any, **kwargs: Any) -> Any:
        with mock.patch("torch.cuda.get_device_capability", lambda: (10, 0)):
            return original(*args, **kwargs)

    if "check_if_stat_is_supported" in vars(feature):
        wrap(feature, "check_if_stat_is_supported", on_blackwell)


def _on_the_recipes_own_device(original: Function, recipe: Any, *args: Any, **kwargs: Any) -> Any:
    is_blackwells = recipe is not None and (recipe.mxfp8() or recipe.nvfp4())
    capability = (10, 0) if is_blackwells else (9, 0)
    with mock.patch(f"{original.__module__}.get_device_compute_capability", lambda: capability):
        return original(recipe, *args, **kwargs)


def _replace_constant(module: ModuleType, old: object, new: object) -> None:
    """In the methods of the module's classes, whose logic stays their own."""
    for kind in vars(module).values():
        if isinstance(kind, type) and kind.__module__ == module.__name__:
            for method in map(inspect.unwrap, vars(kind).values()):
                if inspect.isfunction(method):
                    code = method.__code__
                    constants = tuple(new if each == old else each for each in code.co_consts)
                    method.__code__ = code.replace(co_consts=constants)


def accept_float64(front_end: ModuleType) -> None:
    """Its checks of dtypes then pass, and it takes the paths of a bf16 model."""
    dtypes = front_end.constants.TE_DType
    dtypes[torch.float64] = dtypes[torch.float32]
    widener = _Widener()
    for name in list(sys.modules):
        widener.watch(name)
    sys.meta_path.insert(0, widener)
    wrap(front_end.optimizers, "FusedAdam.__init__", _with_wide_state)
    _for_each_debug_feature(_widen_debug_feature)
    for cast in ("float", "half", "bfloat16"):
        wrap(torch.nn, f"Module.{cast}", _cast_to_float64)


def _cast_to_float64(_: Function, module: torch.nn.Module, /) -> Any:
    """TransformerEngine's own module casts give an FP8 parameter a narrow type with no operator."""

    def cast(tensor: torch.Tensor) -> torch.Tensor:
        is_narrow = tensor.is_floating_point() and tensor.dtype != torch.float64
        return tensor.double() if is_narrow else tensor

    return module._apply(cast)


class _Widener(importlib.abc.MetaPathFinder):
    """Reaches each module of TransformerEngine, also one that is imported later."""

    def __init__(self) -> None:
        self._watched: set[str] = set()

    def watch(self, name: str) -> bool:
        if not name.startswith("transformer_engine.") or name in self._watched:
            return False
        self._watched.add(name)
        when_imported(name, lambda module: _widen_dtype_names(vars(module)))
        return True

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        return importlib.util.find_spec(fullname) if self.watch(fullname) else None


class _WideTorch:
    """fp16 keeps its meaning, or a parameter would seem to be fp16 and bf16 at once."""

    float = float32 = bfloat16 = torch.float64
    float64 = None  # TransformerEngine names it only to refuse it

    def __getattr__(self, name: str) -> Any:
        return getattr(torch, name)


def _widen_dtype_names(namespace: dict[str, Any]) -> None:
    if namespace.get("torch") is torch:
        namespace["torch"] = _WideTorch()


def _with_wide_state(original: Function, /, *args: Any, **kwargs: Any) -> None:
    """Narrow state is scaled shard by shard, so its rounding would depend on the layout."""
    original(*args, **kwargs | dict.fromkeys(_ADAM_STATE_DTYPES, torch.float64))


def _widen_debug_feature(feature: type) -> None:
    for method in filter(inspect.isfunction, vars(feature).values()):
        _widen_dtype_names(inspect.unwrap(method).__globals__)
