"""The two PyTorch modes that turn fp32, bf16 and fp16 into float64, and name what escapes."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch._ops import OpOverload
from torch._subclasses.fake_tensor import FakeTensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from fp8check.errors import EscapeError
from fp8check.exact.operators import FP32_ONLY
from fp8check.patching import Function

aten = torch.ops.aten

_WIDER = {
    torch.float32: torch.float64,
    torch.bfloat16: torch.float64,
    torch.float16: torch.float64,
    torch.complex64: torch.complex128,
}

# In-place operators that round nothing, so they may fill a narrow tensor from narrow data.
_MOVES = frozenset(
    {"cat", "copy_", "fill_", "index_put_", "masked_fill_", "record_stream", "resize_", "set_"}
    | {"squeeze_", "stack", "t_", "transpose_", "unsqueeze_", "zero_", "detach_"}
)


def wider(value: Any) -> Any:
    """The wide dtype for a narrow one. Anything else is returned as it is."""
    return _WIDER.get(value, value) if isinstance(value, torch.dtype) else value


def has_subclass(types: Sequence[Any]) -> bool:
    """Fake tensors, with which DTensor infers shapes, are served by a mode below ours."""
    plain = (torch.Tensor.__torch_dispatch__, FakeTensor.__torch_dispatch__)
    return any(kind.__torch_dispatch__ not in plain for kind in types)


class WidenConstructors(TorchFunctionMode):
    """These round Python numbers to the requested dtype before any operator is dispatched."""

    _CONSTRUCTORS = (torch.tensor, torch.as_tensor, torch.asarray, torch.Tensor.new_tensor)
    # These lay a new, empty tensor over existing bytes, whose meaning a wider dtype would change.
    _OVER_STORAGE = (torch.Tensor.new, torch.Tensor.__deepcopy__)

    def __torch_function__(
        self,
        func: Function,
        types: Sequence[type],
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if func in self._CONSTRUCTORS:
            args, kwargs = [wider(value) for value in args], _map(wider, kwargs)
        elif func in self._OVER_STORAGE and _reuses_narrow_storage(args):
            with _disable_current_modes():
                return func(*args, **kwargs)
        return func(*args, **kwargs)


class WidenOperators(TorchDispatchMode):
    """Narrow tensors that come from outside (NumPy, a file, an FP8 scale) are widened when read."""

    def __init__(self, report: Callable[[EscapeError], None]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._report = report  # at once: a caller may swallow the error, or raise another for it

    def __torch_dispatch__(
        self,
        func: OpOverload,
        types: Sequence[type],
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        try:
            return self._run(func, types, args, kwargs or {})
        except EscapeError as error:
            self._report(error)
            raise

    def _run(
        self, func: OpOverload, types: Sequence[type], args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Any:
        if _asks_for_narrow(func, args, kwargs):
            with self:
                return func(*map(wider, args), **_map(wider, kwargs))
        if has_subclass(types):
            return NotImplemented  # the subclass runs next, and its inner operators come back here
        if func in FP32_ONLY:
            return FP32_ONLY[func](*args, **kwargs)
        if func is aten.set_.source_Storage_storage_offset:
            _require_wide_storage(*args, **kwargs)
        if func.is_view:
            return func(*args, **kwargs)
        if any(tensor.dtype in _WIDER for tensor in _tensors([*args, *kwargs.values()])):
            if _keeps_narrow_data(func, args, kwargs):
                return func(*args, **kwargs)
            args, kwargs = _widened(args), _map(_widened, kwargs)
        result = func(*args, **kwargs)
        _require_wide(func, result)
        return result


def _map(function: Function, values: dict[str, Any]) -> dict[str, Any]:
    return {name: function(value) for name, value in values.items()}


def _tensors(value: Any) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _tensors(item)


def _widened(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return value.to(_WIDER[value.dtype]) if value.dtype in _WIDER else value
    return [_widened(item) for item in value] if isinstance(value, list | tuple) else value


def _reuses_narrow_storage(args: Sequence[Any]) -> bool:
    is_copy = len(args) == 2 and isinstance(args[1], dict)
    return args[0].dtype in _WIDER and (is_copy or any(map(torch.is_storage, args[1:])))


def _require_wide_storage(
    tensor: torch.Tensor,
    storage: torch.UntypedStorage,
    offset: int,
    size: Sequence[int],
    stride: Sequence[int] = (),
) -> None:
    """Otherwise `set_` would grow the storage, and read pairs of fp32 values as one float64."""
    if tensor.dtype == torch.float64 and min(size, default=1) > 0:
        last = offset + sum((n - 1) * step for n, step in zip(size, stride, strict=False))
        if (last + 1) * tensor.element_size() > storage.nbytes():
            raise EscapeError(
                "the operator aten.set_ escaped `exact`: it lays a widened tensor over narrow "
                "bytes. Make that tensor with `view` instead, or use `numerics: native`"
            )


def _asks_for_narrow(func: OpOverload, args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    if func is aten.view.dtype and not args[0].dtype.is_floating_point:
        return False  # raw bytes mean what the caller says they mean
    return any(wider(value) is not value for value in (*args, *kwargs.values()))


def _keeps_narrow_data(func: OpOverload, args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    """Whether an operator only moves narrow data. Raises if it would round into a narrow tensor."""
    name = func.overloadpacket.__name__
    inputs = [*args, *kwargs.values()]
    if "c10d" in func.namespace:
        if "reduce" in name:
            _require_wide(func, inputs)
        return True
    declared = func._schema.arguments
    given = dict(zip((argument.name for argument in declared), args, strict=False)) | kwargs
    written = [given.get(argument.name) for argument in declared if argument.is_write]
    if name in _MOVES and not any(tensor.dtype in _WIDER.values() for tensor in _tensors(inputs)):
        return bool(written)
    _require_wide(func, written)
    return False


def _require_wide(func: OpOverload, results: Any) -> None:
    for tensor in _tensors(results):
        if tensor.dtype in _WIDER:
            raise EscapeError(
                f"the operator {func} escaped `exact`: it writes {tensor.dtype}, and its rounding "
                "would look like a fault in the trainer. Make its tensors with torch factory "
                "functions, switch to an implementation that has float64, or use `numerics: native`"
            )
