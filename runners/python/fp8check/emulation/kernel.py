"""What every emulated function shares: how it is entered, and in which precision it computes."""

from __future__ import annotations

import functools
import importlib.metadata
import inspect
import struct
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import torch
from torch import Tensor
from torch._C import DispatchKey, DispatchKeySet

from fp8check.errors import UnsupportedError

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")

# A real kernel works on pointers. No mode, autocast or autograd sees it, and what it writes keeps
# its version counter.
_UNSEEN = functools.reduce(
    DispatchKeySet.__or__,
    (
        DispatchKeySet(getattr(DispatchKey, name))
        for name in (
            *("Python", "PythonTLSSnapshot", "AutocastCPU", "AutocastCUDA"),
            *("AutogradFunctionality", "AutogradOther", "ADInplaceOrView"),
        )
    ),
)

_FLOATS = {4: torch.float32, 5: torch.float16, 6: torch.bfloat16}  # by the value of a DType


def as_kernel(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    @functools.wraps(function)
    def kernel(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
        with torch._C.DisableTorchFunction(), torch._C._ExcludeDispatchKeyGuard(_UNSEEN):
            return function(*args, **kwargs)

    uncompiled: Callable[_Arguments, _Result] = torch.compiler.disable(kernel)
    return uncompiled


def added_later(*names: str) -> Callable[[Callable[..., _Result]], Callable[..., _Result]]:
    """Names the positional parameters that older releases do not pass, oldest first.

    A call that is k arguments short gets None for the last k of them.
    """

    def decorate(function: Callable[..., _Result]) -> Callable[..., _Result]:
        parameters = list(inspect.signature(function).parameters)

        @functools.wraps(function, assigned=("__module__", "__name__", "__doc__"))
        def filled(*args: Any) -> _Result:
            arguments, short = list(args), len(parameters) - len(args)
            if 0 < short <= len(names):
                for position in sorted(map(parameters.index, names[-short:])):
                    arguments.insert(position, None)
            return function(*arguments)

        del filled.__wrapped__  # its signature is not the function's
        return filled

    return decorate


def lacking(what: str) -> UnsupportedError:
    return UnsupportedError(
        f"the emulation of TransformerEngine's kernels lacks {what}: turn off the option that "
        "needs it, or run this case with `numerics: native` on a GPU"
    )


@functools.cache
def release() -> tuple[int, int]:
    major, minor, *_ = importlib.metadata.version("transformer_engine").split(".")
    return int(major), int(minor)


def is_exact() -> bool:
    """Asked at each call, since a warm worker imports all this before it knows the run."""
    return torch.get_default_dtype() is torch.float64


def accumulator() -> torch.dtype:
    """What a kernel computes in. Scales and amaxes are kept in it too, always with fp32 values."""
    return torch.float64 if is_exact() else torch.float32


def stored_as(dtype: Any) -> torch.dtype:
    """The type of a result for which a torch dtype or one of TransformerEngine's was asked."""
    if is_exact():
        return torch.float64
    return dtype if isinstance(dtype, torch.dtype) else _FLOATS[int(dtype)]


def c_float(number: float) -> float:
    """A Python number as a kernel's `float` parameter receives it."""
    return number if is_exact() else float(struct.unpack("f", struct.pack("f", number))[0])


def plain(tensor: Any) -> Tensor:
    """Refuses what the real module refuses: anything but a tensor with memory of its own."""
    if not isinstance(tensor, Tensor):
        raise TypeError(
            f"incompatible function arguments: a kernel takes a torch.Tensor here, and was given a "
            f"{type(tensor).__name__}"
        )
    if type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__:
        raise RuntimeError(f"a kernel's input is a {type(tensor).__name__}, which has no data")
    return tensor


def load(tensor: Any) -> Tensor:
    """The values in the accumulator's type. This may be the tensor itself: do not write to it."""
    return plain(tensor).to(accumulator())


def store(buffer: Tensor, values: Tensor) -> Tensor:
    """Writes in memory order, whatever the two shapes are."""
    return buffer.copy_(values.reshape(buffer.shape))


def as_matrix(tensor: Tensor) -> Tensor:
    """[..., columns] as [rows, columns]."""
    return tensor.flatten(0, -2) if tensor.dim() > 1 else tensor.reshape(1, -1)


def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple
