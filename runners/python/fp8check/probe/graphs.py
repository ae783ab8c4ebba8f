"""Lets hooks follow CUDA graphs, whose replays run no Python.

While a graph is recorded, a hook's device operations become part of it, so each replay refreshes
the tensors that they made. What the hook does on the host is repeated after each replay.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any

import torch

from fp8check.patching import Function, wrap

Action = Callable[[], object]


class Graphs:
    def __init__(self) -> None:
        self._actions: weakref.WeakKeyDictionary[object, list[Action]] = weakref.WeakKeyDictionary()
        self._recording: list[Action] | None = None
        self._rehearsals = 0

    def install(self, on_replay: Action, is_evaluating: Callable[[], bool]) -> None:
        """An evaluation may replay the graphs of training, and is no part of any step."""

        def beginning(original: Function, graph: object, /, *args: Any, **kwargs: Any) -> None:
            original(graph, *args, **kwargs)
            self._recording = self._actions[graph] = [on_replay]

        def replaying(original: Function, graph: object, /) -> None:
            original(graph)
            if not (self.is_rehearsing or is_evaluating()):
                for action in self._actions.get(graph, ()):
                    action()

        wrap(torch.cuda.graphs, "CUDAGraph.capture_begin", beginning)
        wrap(torch.cuda.graphs, "CUDAGraph.capture_end", self._ending)
        wrap(torch.cuda.graphs, "CUDAGraph.replay", replaying)

    @property
    def is_recording(self) -> bool:
        return self._recording is not None

    @property
    def is_rehearsing(self) -> bool:
        """A library is warming graphs up or recording them, which is no part of any step."""
        return self._rehearsals > 0

    def rehearse(self, original: Function, /, *args: Any, **kwargs: Any) -> Any:
        """A wrapper for the function in which a library makes its graphs."""
        self._rehearsals += 1
        try:
            return original(*args, **kwargs)
        finally:
            self._rehearsals -= 1

    def each_time(self, action: Action) -> None:
        """Runs `action` whenever the calling code takes effect: now, or after each replay."""
        if self._recording is not None:
            self._recording.append(action)
        elif not self.is_rehearsing:
            action()

    def lasting(self, tensor: torch.Tensor) -> torch.Tensor:
        """A graph may reuse a tensor's memory before it ends."""
        return tensor.clone() if self.is_recording else tensor

    def _ending(self, original: Function, graph: object, /) -> None:
        self._recording = None
        original(graph)
