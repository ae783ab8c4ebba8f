"""Tells which of a step's `backward` calls start from a loss, and follows pipeline schedules."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from types import ModuleType
from typing import Any

import torch

from fp8check.patching import Function, when_imported, wrap


@dataclass(frozen=True)
class _Graph:
    """Autograd numbers its nodes in the order in which they were made."""

    oldest: int
    newest: int
    is_cut: bool  # it ends at a tensor that was detached, and is no parameter


class ChunkedLosses:
    """A chunked loss cuts the graph, and runs backward from each chunk's loss down to the cut.

    A last root then carries the gradients on, below the cut, and restates the loss.
    """

    def __init__(self) -> None:
        self._chunk: _Graph | None = None

    def is_restated(self, root: torch.Tensor) -> bool:
        """Call for each root in turn. One that restates has a graph that encloses the chunk's."""
        graph, chunk = _graph_of(root), self._chunk
        if chunk and graph.oldest < chunk.oldest and graph.newest > chunk.newest:
            self._chunk = None
            return True
        if not torch._C._is_fwd_grad_enabled():  # in a Function's forward, whose node came first
            graph = replace(graph, newest=-1)
        self._chunk = graph if graph.is_cut else None
        return False


def _graph_of(root: torch.Tensor) -> _Graph:
    numbers, is_cut = [], False
    seen, waiting = set(), [root.grad_fn]
    while waiting:
        node: Any = waiting.pop()
        if node is None or node in seen:
            continue
        seen.add(node)
        if type(node).__name__ == "AccumulateGrad":
            is_cut |= not isinstance(node.variable, torch.nn.Parameter)
        else:
            numbers.append(node._sequence_nr())
            waiting += [below for below, _ in node.next_functions]
    return _Graph(min(numbers, default=0), max(numbers, default=0), is_cut)


class Schedules:
    """A schedule's losses are taken where it computes them: some run no `backward` from them."""

    def __init__(
        self, on_training: Callable[[], None], on_loss: Callable[[torch.Tensor, float], None]
    ) -> None:
        self.is_running = False
        self._on_training = on_training
        self._on_loss = on_loss

    def install(self) -> None:
        def patch(schedules: ModuleType) -> None:
            wrap(schedules, "PipelineScheduleSingle.step", self._step)
            wrap(schedules, "PipelineScheduleMulti.step", self._step)
            wrap(schedules, "_PipelineSchedule._compute_loss", self._compute_loss)

        when_imported("torch.distributed.pipelining.schedules", patch)

    def _step(self, original: Function, schedule: Any, /, *args: Any, **kwargs: Any) -> Any:
        if schedule._has_backward:
            self._on_training()
        self.is_running = True
        try:
            return original(schedule, *args, **kwargs)
        finally:
            self.is_running = False

    def _compute_loss(self, original: Function, schedule: Any, /, *args: Any, **kw: Any) -> Any:
        loss = original(schedule, *args, **kw)
        if schedule._has_backward:
            self._on_loss(loss, 1 / schedule._n_microbatches if schedule.scale_grads else 1.0)
        return loss
