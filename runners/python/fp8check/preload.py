"""Imports a trainer's libraries without starting CUDA, which does not survive a fork."""

from __future__ import annotations

import ctypes
import functools
import importlib
import multiprocessing
import os
from collections.abc import Iterable
from types import SimpleNamespace

from fp8check.patching import Function, rebind


def import_before_cuda(modules: Iterable[str]) -> str | None:
    """Returns the module that started CUDA all the same, if one did."""
    os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"  # counts GPUs without starting it
    cuda = importlib.import_module("torch.cuda")
    real = cuda.get_device_properties
    # Megatron asks for the GPU's name while it is being imported.
    ask = functools.cache(functools.partial(_ask_in_a_child, real))
    vars(cuda)["get_device_properties"] = ask
    for name in modules:
        importlib.import_module(name)
        if _cuda_has_started():
            return name
    rebind({id(ask): real})
    return None


def _ask_in_a_child(get_properties: Function, device: object = None) -> SimpleNamespace:
    def answer() -> None:
        found = get_properties(device)
        fields = {name: getattr(found, name) for name in dir(found) if not name.startswith("_")}
        sender.send({name: value for name, value in fields.items() if isinstance(value, int | str)})

    receiver, sender = multiprocessing.Pipe(duplex=False)
    child = multiprocessing.get_context("fork").Process(target=answer)
    child.start()
    sender.close()
    try:
        return SimpleNamespace(**receiver.recv())
    except EOFError:
        raise RuntimeError(f"cannot read the properties of the GPU {device}") from None
    finally:
        child.join()


def _cuda_has_started() -> bool:
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return bool(driver.cuDeviceGetCount(ctypes.byref(ctypes.c_int())) == 0)  # fails before cuInit
