"""What Megatron needs on the CPU, beyond `cpu_for_cuda`."""

from __future__ import annotations

from typing import Any

from fp8check.patching import Function, wrap_when_imported


def install() -> None:
    wrap_when_imported(
        "megatron.core.optimizer.cpu_offloading.hybrid_optimizer",
        "HybridDeviceOptimizer._get_sub_optimizer_param_groups",
        _sorting_by_device,
    )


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
