"""Assembles the modules that stand in for the compiled one and for the Triton kernels."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Iterable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, NoReturn

from fp8check.emulation import (
    activations,
    attention,
    cross_entropy,
    dropout,
    enums,
    gemm,
    grouped,
    machine,
    norms,
    optimizers,
    packed_sequences,
    padding,
    permutation,
    quantize,
    rope,
    router,
    softmax,
    user_buffers,
)
from fp8check.emulation.kernel import as_kernel, lacking, release
from fp8check.emulation.recipes import block, mxfp8, nvfp4_fragments, per_tensor
from fp8check.patching import Function

_SUPPORTED = ((2, 8), (2, 20), (2, 21))

# Each lists in `__all__` what it provides, under the real names.
_COMPILED_PARTS = (
    *(enums, machine, quantize, per_tensor, block, mxfp8, nvfp4_fragments, gemm, user_buffers),
    *(norms, activations, dropout, softmax, rope, attention, packed_sequences),
    *(router, permutation, padding, grouped, optimizers),
)
_TRITON_PARTS = {
    "cross_entropy": (cross_entropy,),
    "grouped_dbias_dscales": (grouped,),
    "mhc": (),
    "pad": (padding,),
    "permutation": (permutation,),
}

# TransformerEngine looks these up to learn whether a vendor's plug-in is loaded.
_PLUGIN_HOOKS = ("flash_attention", "get_attention_backend")


def _entry(name: str, function: Function) -> Function:
    """In a supported release, a call that does not fit is TransformerEngine's own fault."""

    @functools.wraps(function)
    def in_another_release(*args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except (TypeError, AttributeError) as error:
            raise lacking(f"{name} as release {'.'.join(map(str, release()))} calls it") from error

    return as_kernel(function if release() in _SUPPORTED else in_another_release)


class StandIn(ModuleType):
    """Any name exists, so that every import succeeds. Calling one that is lacking says so."""

    def __init__(self, name: str, parts: Iterable[ModuleType]) -> None:
        super().__init__(name)
        self.__spec__ = ModuleSpec(name, None)
        provided = {key: getattr(part, key) for part in parts for key in part.__all__}
        for key, value in provided.items():
            setattr(self, key, _entry(key, value) if inspect.isfunction(value) else value)
        self.__all__ = sorted(provided)

    def __getattr__(self, name: str) -> object:
        if name.startswith("_") or name in _PLUGIN_HOOKS:
            raise AttributeError(name)
        path = f"{self.__name__}.{name}"

        def refuse(*_: object, **__: object) -> NoReturn:
            raise lacking(path)

        return type(name, (), {"__init__": refuse}) if name[0].isupper() else refuse


def stand_ins(front_end: str) -> list[ModuleType]:
    compiled = StandIn(enums.COMPILED, _COMPILED_PARTS)
    versioned = enums.of_this_release()
    vars(compiled).update(versioned)
    compiled.__all__ += versioned

    triton = StandIn(f"{front_end}.triton", ())
    triton.__path__ = []
    launchers = {
        name: StandIn(f"{triton.__name__}.{name}", parts) for name, parts in _TRITON_PARTS.items()
    }
    vars(triton).update(launchers)

    onnx = StandIn(f"{front_end}.onnx_extensions", ())  # training never calls it, so needs no ONNX
    return [compiled, triton, *launchers.values(), onnx]
