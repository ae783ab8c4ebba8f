"""What Megatron needs on the CPU, beyond `cpu_for_cuda`."""

from __future__ import annotations

import functools
import multiprocessing
from types import ModuleType
from typing import Any

from fp8check.patching import Function, defines, when_imported, wrap, wrap_when_imported


def install() -> None:
    wrap_when_imported(
        "megatron.core.optimizer.cpu_offloading.hybrid_optimizer",
        "HybridDeviceOptimizer._get_sub_optimizer_param_groups",
        _sorting_by_device,
    )
    when_imported("megatron.core.dist_checkpointing.strategies.filesystem_async", _fork_the_queue)
    # It chooses a Triton kernel by `is_cuda`.
    wrap_when_imported(
        "megatron.core.fusions.fused_row_copy", "contiguous_rows", lambda _, x: x.contiguous()
    )


def _fork_the_queue(writer: ModuleType) -> None:
    """For CUDA's sake Megatron spawns the process of this queue, which then imports torch anew."""
    if defines(writer, "_get_write_results_queue"):
        forked = functools.cache(lambda _: multiprocessing.get_context("fork").Manager().Queue())
        wrap(writer, "_get_write_results_queue", forked)


def _sorting_by_device(original: Function, /, *args: Any, **kwargs: Any) -> Any:
    """The offloaded optimizer knows its host copies by `is_cuda`, which here holds for all."""
    _, groups, copy_of, original_of, masters = original(*args, **kwargs)

    def held(on_host: bool) -> list[dict[str, Any]]:
        parts = [
            {
                **group,
                "params": [each for each in group["params"] if (each in original_of) == on_host],
            }
            for group in groups
        ]
        return [part for part in parts if part["params"]]

    return held(True), held(False), copy_of, original_of, masters
