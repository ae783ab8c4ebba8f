"""Lets torchtitan run on the CPU, with its parallel logic as it is."""

from __future__ import annotations

from types import ModuleType, SimpleNamespace
from typing import Any

import torch

from fp8check.patching import Function, when_imported, wrap, wrap_when_imported


def install_where_needed() -> None:
    when_imported("torchtitan.tools.utils", _choose_cpu)


def _choose_cpu(utils: ModuleType) -> None:
    """It takes CUDA even then. Its other modules read this choice as they are imported."""
    if utils.device_module.is_available():
        return
    vars(utils).update(device_type="cpu", device_module=_device_module())
    wrap(torch, "histc", _count_whole_numbers)
    when_imported("torchtitan.models.moe.kernels", _replace_triton)
    wrap_when_imported("torch.distributed.tensor._random", "manual_seed", _seed)


def _device_module() -> SimpleNamespace:
    idle = ("set_device", "synchronize", "empty_cache", "reset_peak_memory_stats")
    return SimpleNamespace(
        current_device=lambda: 0,
        get_device_name=lambda _: "CPU",
        get_device_properties=lambda _: SimpleNamespace(total_memory=2**40),
        memory_stats=lambda _: {},
        **dict.fromkeys(idle, lambda *_: None),
    )


def _count_whole_numbers(original: Function, values: torch.Tensor, /, *args: Any, **kw: Any) -> Any:
    """Only CUDA's histogram takes them."""
    if values.is_floating_point():
        return original(values, *args, **kw)
    return original(values.double(), *args, **kw).to(values.dtype)


def _replace_triton(kernels: ModuleType) -> None:
    vars(kernels)["fill_indices_wrapper"] = kernels.fill_indices_cpu


def _seed(_: Function, seed: int, *__: object) -> None:
    """DTensor tracks the generators of accelerators only."""
    torch.manual_seed(seed)
