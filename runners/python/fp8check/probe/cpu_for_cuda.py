"""Lets a trainer that insists on CUDA, as Megatron does, run on the CPU over Gloo.

Its parallel logic runs unchanged. Streams and events do nothing, so their faults cannot show.
"""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import torch
import torch.distributed as dist
from torch.overrides import TorchFunctionMode

from fp8check.patching import Function, rebind, wrap

_CPU = torch.device("cpu")


def install() -> None:
    stand_ins, real = _cuda_functions(), vars(torch.cuda)
    named = [name for name in stand_ins if callable(real.get(name))]
    rebind({id(real[name]): stand_ins[name] for name in named}, except_in="torch")
    real.update(stand_ins)
    torch.cuda.random.get_rng_state = torch.cuda.get_rng_state
    for name in ("range_push", "range_pop"):
        setattr(torch.cuda.nvtx, name, _constant(None))
    for name in ("init_process_group", "new_group"):
        wrap(dist.distributed_c10d, name, _over_gloo)
    setattr(torch.Tensor, "is_cuda", property(_believes_in_cuda))  # noqa: B010
    wrap(torch, "Tensor.record_stream", _constant(None))
    wrap(torch, "Tensor.type", _cuda_type_name)
    wrap(torch, "Tensor.cuda", _to_device)
    wrap(torch, "Tensor.pin_memory", _to_device)
    TorchFunctionMode.__enter__(_DevicesToCpu())  # never left


def _constant(value: object) -> Callable[..., object]:
    return lambda *_, **__: value


class _Idle:
    """A stream or an event."""

    def __init__(self, *_: object, **__: object) -> None:
        pass

    def __getattr__(self, name: str) -> Callable[..., object]:
        if name.startswith("_"):
            raise AttributeError(name)
        return _constant(0.0 if name == "elapsed_time" else self)


def _cuda_functions() -> dict[str, object]:
    properties = SimpleNamespace(name="CPU", major=9, minor=0, total_memory=2**40)
    constants: dict[str, object] = {
        "current_device": _CPU,
        "device_count": 1,
        "current_stream": _Idle(),
        "default_stream": _Idle(),
        "stream": contextlib.nullcontext(),
        "get_device_properties": properties,
        "get_device_capability": (properties.major, properties.minor),
        "is_current_stream_capturing": False,
        "memory_stats": {},
        **dict.fromkeys(("set_device", "synchronize", "empty_cache", "manual_seed_all")),
        **dict.fromkeys(("memory_allocated", "max_memory_allocated", "device_memory_used"), 0),
        **dict.fromkeys(("memory_reserved", "max_memory_reserved"), 0),
    }
    generator = torch.default_generator
    return {
        **{name: _constant(value) for name, value in constants.items()},
        "is_available": _believes_in_cuda,
        "Stream": _Idle,
        "Event": _Idle,
        "manual_seed": generator.manual_seed,
        "get_rng_state": lambda *_, **__: generator.get_state(),
        "default_generators": {_CPU: generator, None: generator},
        "_lazy_call": lambda call, **_: call(),
        "_lazy_init": _constant(None),
    }


def _believes_in_cuda(*_: object) -> bool:
    """True for the trainer. torch itself must not believe it, or it would call the driver."""
    caller = sys._getframe(1).f_globals.get("__name__", "")
    return caller.partition(".")[0] not in ("torch", "triton", "torchao")


def _over_gloo(original: Function, /, *args: Any, **kwargs: Any) -> Any:
    for option in ("device_id", "pg_options"):
        kwargs.pop(option, None)
    if "nccl" in str(kwargs.get("backend")):
        kwargs["backend"] = "gloo"
    return original(*("gloo" if value == "nccl" else value for value in args), **kwargs)


def _cuda_type_name(original: Function, /, *args: Any, **kwargs: Any) -> Any:
    result = original(*args, **kwargs)
    return "torch.cuda." + result.rpartition(".")[2] if isinstance(result, str) else result


def _to_device(_: Function, tensor: torch.Tensor, /, *__: object, **___: object) -> torch.Tensor:
    return tensor.to(_CPU, copy=True)


def _on_cpu(value: object) -> object:
    is_cuda = isinstance(value, str | torch.device) and str(value).startswith("cuda")
    return _CPU if is_cuda else value


class _DevicesToCpu(TorchFunctionMode):
    def __torch_function__(
        self,
        func: Function,
        types: Sequence[type],
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        if func is torch.device and args and _on_cpu(args[0]) is _CPU:
            return _CPU
        options = {key: _on_cpu(value) for key, value in (kwargs or {}).items()}
        options.pop("pin_memory", None)
        return func(*map(_on_cpu, args), **options)
