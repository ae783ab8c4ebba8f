"""Follows Megatron's training step: the schedule's losses, then the optimizer's phases."""

from __future__ import annotations

import atexit
import inspect
import statistics
from types import ModuleType
from typing import Any

from fp8check.adapters.megatron.activations import Activations
from fp8check.adapters.megatron.source import MegatronSource
from fp8check.patching import Arguments, Function, when_imported, wrap, wrap_when_imported
from fp8check.probe.loss import StepLoss
from fp8check.probe.session import Probe

SCHEDULES = "megatron.core.pipeline_parallel.schedules"

_SCHEDULE_FUNCTIONS = (
    "forward_backward_no_pipelining",
    "forward_backward_pipelining_with_interleaving",
    "forward_backward_pipelining_without_interleaving",
)
_GRADIENT_BUFFERS = (
    ("megatron.core.distributed.param_and_grad_buffer", "_ParamAndGradBuffer.reset"),
    (
        "megatron.core.distributed.fsdp.src.megatron_fsdp.param_and_grad_buffer",
        "ParamAndGradBuffer.zero_grad",
    ),
)


class MegatronLoop:
    def __init__(self, probe: Probe) -> None:
        self._probe = probe
        self._is_following = False
        self._microbatches = 0  # of the global batch, since the last step ended
        self._activations = Activations(probe)
        self._evaluation: StepLoss | None = None  # of the forward-only schedule that is running
        self._evaluated: list[float] = []  # the losses of those since the last step

    def install(self) -> None:
        def patch_schedules(schedules: ModuleType) -> None:
            wrap(schedules, "forward_step_calc_loss", self._calculating_loss)
            for name in _SCHEDULE_FUNCTIONS:
                wrap(schedules, name, self._running_schedule)

        when_imported(SCHEDULES, patch_schedules)
        for name, path in _GRADIENT_BUFFERS:
            wrap_when_imported(name, path, self._zeroing)
        if self._probe.require_settings().samples == "interleaved":
            self._activations.install()

    def follow(self, optimizer: Any) -> None:
        """`prepare_grads` leaves reduced, unscaled gradients on the masters, to be clipped."""
        probe, self._is_following = self._probe, True
        prepare_grads, update, step = (
            optimizer.prepare_grads,
            optimizer.step_with_ready_grads,
            optimizer.step,
        )

        def capturing_prepare_grads() -> Any:
            if optimizer.config.fp16:
                probe.offer("loss_scale", optimizer.get_loss_scale().clone())
            found_overflow = prepare_grads()
            if not found_overflow:
                probe.capture_gradients(clip=optimizer.config.clip_grad or None)
            return found_overflow

        def capturing_update() -> Any:
            probe.before_update()
            result = update()
            probe.after_update()
            return result

        def recording_step(*args: Any, **kwargs: Any) -> Any:
            updated, norm, *_ = result = step(*args, **kwargs)
            # Some optimizers give 0 for a norm that they had no need to compute.
            if norm is not None and (optimizer.config.clip_grad > 0 or norm != 0):
                probe.offer("grad_norm", norm)
            self._log_evaluation()
            probe.finish_step(skipped=not updated, microbatches=self._microbatches or None)
            self._start_step()
            return result

        optimizer.prepare_grads = capturing_prepare_grads
        optimizer.step_with_ready_grads = capturing_update
        optimizer.step = recording_step

    def _start_step(self) -> None:
        self._microbatches = 0
        self._activations.start_step()

    def _zeroing(self, original: Function, /, *args: Any, **kwargs: Any) -> None:
        """Gradients that are thrown away, as before a rerun, take their losses with them."""
        if self._microbatches:
            self._probe.discard_step()
            self._start_step()
        original(*args, **kwargs)

    def _running_schedule(self, original: Function, /, **arguments: Any) -> Any:
        if not self._is_following:
            return original(**arguments)
        if not arguments.get("forward_only"):
            self._microbatches += arguments["num_microbatches"] * _data_parallel_size(arguments)
            source, samples = self._probe.source, self._probe.require_settings().samples
            shape = (arguments.get("seq_length", 0), arguments.get("micro_batch_size", 0))
            if isinstance(source, MegatronSource) and samples == "interleaved" and all(shape):
                source.batch_shape = shape
            return original(**arguments)
        self._evaluation = losses = StepLoss(self._probe.require_eager)
        try:
            result = original(**arguments)
        finally:
            self._evaluation = None
        self._probe.count("eval")
        with self._probe.working():
            loss = losses.combine(self._probe.exchange)
        if loss is not None:
            # An evaluation after the last step has no step to follow it. This runs before `end`.
            _ = self._probe.record
            atexit.register(self._log_evaluation)
            self._evaluated.append(loss)
        return result

    def _log_evaluation(self) -> None:
        """An evaluation may take several batches, which have a schedule each."""
        if self._evaluated:
            self._probe.log_eval(loss=statistics.fmean(self._evaluated))
            self._evaluated = []

    def _calculating_loss(self, original: Function, /, *args: Any, **kwargs: Any) -> Any:
        """Every schedule comes here, also the one that overlaps the experts' exchanges."""
        call = inspect.signature(original).bind(*args, **kwargs)
        loss_function, returned = call.arguments["loss_func"], []
        has_loss = loss_function is not None and not call.arguments["collect_non_loss_data"]
        if not (self._is_following and has_loss):
            return original(*args, **kwargs)

        def watched(*outputs: Any) -> Any:
            returned.append(loss_function(*outputs))
            return returned[-1]

        call.arguments["loss_func"] = watched
        loss, tokens = original(*call.args, **call.kwargs)
        if returned:
            losses = self._probe.loss if self._evaluation is None else self._evaluation
            # The schedule has divided the loss by tokens and microbatches, unless it is per token.
            if len(returned[0]) == 2:  # no count of tokens, and then it was multiplied by cp
                losses.add(loss, factor=1 / _context_parallel_size(call.arguments))
            else:
                per_token = call.arguments["config"].calculate_per_token_loss
                losses.add(loss, tokens=tokens if per_token else None)
        return loss, tokens


def _context_parallel_size(call: Arguments) -> int:
    from megatron.core import parallel_state

    return int(call.get("cp_group_size") or parallel_state.get_context_parallel_world_size())


def _data_parallel_size(call: Arguments) -> int:
    from megatron.core import parallel_state

    group = getattr(call.get("pg_collection"), "dp", None)
    return int(group.size() if group else parallel_state.get_data_parallel_world_size())
