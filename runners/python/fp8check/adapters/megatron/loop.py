"""Follows Megatron's training step: the schedule's losses, then the optimizer's two phases."""

from __future__ import annotations

import inspect
from types import ModuleType
from typing import Any

import torch

from fp8check.adapters.megatron.source import MegatronSource
from fp8check.patching import Function, when_imported, wrap
from fp8check.probe.session import Probe


def install(probe: Probe) -> None:
    def forward_step(original: Function, /, *args: Any, **kwargs: Any) -> Any:
        arguments = inspect.signature(original).bind(*args, **kwargs).arguments
        reports = len(arguments["forward_data_store"])
        output, tokens = original(*args, **kwargs)
        has_loss = len(arguments["forward_data_store"]) > reports
        if has_loss and torch.is_grad_enabled() and isinstance(probe.source, MegatronSource):
            # The schedule has divided the loss by tokens and microbatches, unless it is per token.
            per_token = arguments["config"].calculate_per_token_loss
            loss = output[0] if isinstance(output, list) else output
            probe.loss.add(loss, tokens=tokens if per_token else None)
        return output, tokens

    def patch_schedules(schedules: ModuleType) -> None:
        wrap(schedules, "forward_step", forward_step)

    when_imported("megatron.core.pipeline_parallel.schedules", patch_schedules)


def follow(probe: Probe, optimizer: Any) -> None:
    """`prepare_grads` leaves reduced, unscaled gradients on the masters; clipping comes next."""
    prepare_grads, step = optimizer.prepare_grads, optimizer.step

    def capturing_prepare_grads() -> Any:
        found_overflow = prepare_grads()
        probe.capture_gradients()
        probe.before_update()
        return found_overflow

    def recording_step(*args: Any, **kwargs: Any) -> Any:
        result = step(*args, **kwargs)
        if result[1] is not None:
            probe.offer("grad_norm", result[1])
        probe.finish_step()
        return result

    optimizer.prepare_grads, optimizer.step = capturing_prepare_grads, recording_step
