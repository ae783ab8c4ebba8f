"""The order in which modules really ran, over all pipeline stages."""

from __future__ import annotations

import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping

import torch
from torch.nn.modules.module import register_module_forward_pre_hook
from torch.utils.data import get_worker_info

from fp8check.probe.source import Source


class FirstRuns:
    """When each module first ran. The ranks' clocks agree well enough to order their stages."""

    def __init__(self, on_first_run: Callable[[], object]) -> None:
        self._on_first_run = on_first_run
        self._times: dict[int, int] = {}  # by the module's id
        # One hook for all modules: theirs would be copied, pickled, and refused by CUDA graphs.
        self._hook = register_module_forward_pre_hook(self._before_forward)
        warnings.filterwarnings("ignore", "Using `torch.compile.module.` when there are global")

    def stop(self, source: Source) -> list[tuple[str, int]]:
        """The name of each parameter and buffer, in the model's order, with its module's time.

        A module that was not seen, as inside compiled code, follows the one that is listed before.
        """
        self._hook.remove()
        boxes = {**source.layout, **{each.tensor: each.boxes for each in source.buffers()}}
        return [
            (box.name, seen)
            for model in source.modules
            for module, seen in self._walk(model, self._start_of(model))
            for tensor in (module._parameters | module._buffers).values()
            if tensor is not None
            for box in boxes.get(tensor, ())
        ]

    def _before_forward(self, module: torch.nn.Module, _: object) -> None:
        if not torch.compiler.is_dynamo_compiling():  # compiled code must stay as it is
            if not self._times and get_worker_info() is None:  # a transform is a module too
                self._on_first_run()
            self._times.setdefault(id(module), time.time_ns())

    def _start_of(self, model: torch.nn.Module) -> int:
        seen = (self._times[id(module)] for module in model.modules() if id(module) in self._times)
        return min(seen, default=min(self._times.values(), default=0))

    def _walk(self, module: torch.nn.Module, before: int) -> Iterator[tuple[torch.nn.Module, int]]:
        latest = self._times.get(id(module), before)
        yield module, latest
        for child in module.children():
            below = list(self._walk(child, latest))
            latest = below[-1][1]
            yield from below


def merge(ranks: Iterable[Iterable[tuple[str, int]]]) -> Mapping[str, float]:
    """Numbers all ranks' names by their earliest time. A module has its first name's number."""
    earliest: dict[str, int] = {}
    for name, seen in (entry for entries in ranks for entry in entries):
        earliest[name] = min(seen, earliest.get(name, seen))
    order: dict[str, float] = {}
    for number, name in enumerate(sorted(earliest, key=earliest.__getitem__)):
        order[name] = number
        order.setdefault(name.rpartition(".")[0], number)
    return order
