"""Lets a trainer that insists on CUDA, as Megatron does, run on the CPU over Gloo.

Its parallel logic runs unchanged. Streams and events do nothing, so their faults cannot show.
"""

from __future__ import annotations

import contextlib
import inspect
import sys
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any, NoReturn

import torch
from torch.overrides import TorchFunctionMode

from fp8check.errors import UnsupportedError
from fp8check.patching import Function, rebind, wrap
from fp8check.probe import gloo

_CPU = torch.device("cpu")


def is_installed() -> bool:
    return torch.cuda.is_available is _believes_in_cuda


def install() -> None:
    """A second call does nothing."""
    if is_installed():
        return
    stand_ins, real = _cuda_functions(), vars(torch.cuda)
    named = [name for name in stand_ins if callable(real.get(name))]
    rebind({id(real[name]): stand_ins[name] for name in named}, except_in="torch")
    real.update(stand_ins)
    torch.cuda.random.get_rng_state = torch.cuda.get_rng_state
    for name in ("range_push", "range_pop"):
        setattr(torch.cuda.nvtx, name, _constant(None))
    gloo.replace_nccl()
    setattr(torch.Tensor, "is_cuda", property(_believes_in_cuda))  # noqa: B010
    wrap(torch, "Tensor.record_stream", _constant(None))
    wrap(torch, "Tensor.type", _cuda_type_name)
    for name in ("cuda", "cpu", "pin_memory"):  # callers rely on the copy
        wrap(torch, f"Tensor.{name}", _to_device)
    torch.cuda.random.get_rng_state_all = torch.cuda.get_rng_state_all
    wrap(torch, "get_device_module", _cuda_module)
    wrap(torch.nn.parallel, "DistributedDataParallel.__init__", _without_device_ids)
    wrap(torch.amp, "autocast.__init__", _for_the_cpu)
    wrap(torch.amp, "GradScaler.__init__", _for_the_cpu)
    wrap(torch.autograd.graph, "_engine_run_backward", _with_devices_on_cpu)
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

    def __enter__(self) -> _Idle:
        return self

    def __exit__(self, *_: object) -> None:
        pass


class _CurrentDevice(str):
    """Stands for a GPU's index: torch takes it as a device, and in `torch.device("cuda", it)`."""

    @classmethod
    def __torch_function__(cls, *_: object) -> torch.device:
        return _CPU


class _NoGraph:
    def __init__(self, *_: object, **__: object) -> None:
        _refuse_graphs()


def _refuse_graphs(*_: object, **__: object) -> NoReturn:
    raise UnsupportedError("CUDA graphs need a GPU: turn them off, or run this case on one")


def _cuda_functions() -> dict[str, object]:
    properties = SimpleNamespace(
        name="CPU", major=9, minor=0, total_memory=2**40, multi_processor_count=132
    )
    constants: dict[str, object] = {
        "current_device": _CurrentDevice("cpu"),
        "device_count": 1,
        "current_stream": _Idle(),
        "default_stream": _Idle(),
        "stream": contextlib.nullcontext(),
        "get_device_properties": properties,
        "get_device_capability": (properties.major, properties.minor),
        "is_current_stream_capturing": False,
        "is_bf16_supported": True,
        "mem_get_info": (properties.total_memory, properties.total_memory),
        "get_device_name": properties.name,
        "memory_stats": {},
        **dict.fromkeys(("reset_peak_memory_stats", "reset_max_memory_allocated")),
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
        "device": _Idle,
        "CUDAGraph": _NoGraph,
        "graph_pool_handle": _refuse_graphs,
        "manual_seed": generator.manual_seed,
        "get_rng_state": lambda *_, **__: generator.get_state(),
        "get_rng_state_all": lambda: [generator.get_state()],
        "set_rng_state_all": lambda states: generator.set_state(states[0]),
        "default_generators": dict.fromkeys(("cpu", None, 0), generator),
        "_lazy_call": lambda call, **_: call(),
        "_lazy_init": _constant(None),
    }


def _believes_in_cuda(*_: object) -> bool:
    """True for the trainer. torch itself must not believe it, or it would call the driver."""
    caller = sys._getframe(1).f_globals.get("__name__", "")
    return caller.partition(".")[0] not in ("torch", "triton", "torchao")


def _cuda_module(original: Function, /, device: object = None) -> Any:
    return torch.cuda if _is_cuda(device) else original(device)


def _without_device_ids(original: Function, model: Any, /, *args: Any, **kwargs: Any) -> None:
    ignored = ("device_ids", "output_device")
    given = inspect.signature(original).bind(model, *args, **kwargs).arguments
    original(**{name: value for name, value in given.items() if name not in ignored})


def _for_the_cpu(original: Function, owner: Any, /, *args: Any, **kwargs: Any) -> None:
    """Autocast and GradScaler would turn themselves off, and leave 16 bits untested."""
    call = inspect.signature(original).bind(owner, *args, **kwargs)
    call.apply_defaults()
    for name in {"device", "device_type"} & call.arguments.keys():
        if _is_cuda(call.arguments[name]):
            call.arguments[name] = "cpu"
    original(*call.args, **call.kwargs)


def _cuda_type_name(original: Function, /, *args: Any, **kwargs: Any) -> Any:
    result = original(*args, **kwargs)
    return "torch.cuda." + result.rpartition(".")[2] if isinstance(result, str) else result


def _to_device(_: Function, tensor: torch.Tensor, /, *__: object, **___: object) -> torch.Tensor:
    return tensor.to(_CPU, copy=True)


def _with_devices_on_cpu(original: Function, /, *args: Any, **kwargs: Any) -> Any:
    """A mode is off inside the functions that it handles, and `backward` is one of them."""
    with _DevicesToCpu():
        return original(*args, **kwargs)


def _is_cuda(value: object) -> bool:
    kind = type(value)
    return (kind is str or kind is torch.device) and str(value).startswith("cuda")


class _DevicesToCpu(TorchFunctionMode):
    def __torch_function__(
        self,
        func: Function,
        types: Sequence[type],
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        if func is torch.device and args and (_is_cuda(args[0]) or type(args[0]) is int):
            return _CPU
        if func is torch.Tensor.to and len(args) > 1 and type(args[1]) is int:
            args = (args[0], _CPU, *args[2:])
        if any(map(_is_cuda, args)):
            args = [_CPU if _is_cuda(value) else value for value in args]
        if not kwargs:
            return func(*args)
        options = {key: value for key, value in kwargs.items() if key != "pin_memory"}
        if _is_cuda(device := options.get("device")) or type(device) is int:
            options["device"] = _CPU
        return func(*args, **options)
