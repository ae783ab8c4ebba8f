"""`exact` numerics for a trainer that knows nothing of them: float64 around real FP8 casts.

The wrappers here, for `patching.wrap`, let an adapter say what widening must leave or change.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

import torch
from torch._ops import OpOverload
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_map_only

from fp8check.errors import EscapeError
from fp8check.exact.widening import WidenConstructors, WidenOperators, has_subclass, wider
from fp8check.patching import Function, wrap


def widen(report: Callable[[EscapeError], None]) -> None:
    """Widens everything that this thread, and autograd on its behalf, does from now on."""
    torch.set_default_dtype(torch.float64)
    TorchFunctionMode.__enter__(WidenConstructors())  # neither mode is ever left
    TorchDispatchMode.__enter__(WidenOperators(report))
    wrap(torch.autograd.graph, "_engine_run_backward", _with_wide_constructors)


def _with_wide_constructors(original: Function, /, *args: Any, **kwargs: Any) -> Any:
    """PyTorch turns a function mode off inside each function that it handles, such as backward."""
    with WidenConstructors():
        return original(*args, **kwargs)


def with_wide_dtypes(original: Function, /, *args: Any, **kwargs: Any) -> Any:
    """For a function that takes a dtype, and later expects to find it on tensors."""
    return original(*map(wider, args), **{name: wider(value) for name, value in kwargs.items()})


def widen_dtype_names(module: ModuleType) -> None:
    """For a module that asserts dtypes: there, `torch.float32` comes to mean float64."""

    class WideTorch:
        def __getattr__(self, name: str) -> Any:
            return wider(getattr(torch, name))

    vars(module)["torch"] = WideTorch()


def unwidened(original: Function, /, *args: Any, **kwargs: Any) -> Any:
    with _disable_current_modes():
        return original(*args, **kwargs)


def in_real_precision(original: Function, /, *args: Any, **kwargs: Any) -> Any:
    """For a quantizer: an fp32 amax, an fp32 scale and an fp32 product."""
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
