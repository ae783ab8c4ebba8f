"""A digest of each sample that the model is given, so that two runs' batches can be compared."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch.nn.modules.module import register_module_forward_hook
from torch.utils._pytree import tree_leaves

from fp8check.probe.layout import local_tensor
from fp8check.probe.recomputation import is_recomputing
from fp8check.record import RecordWriter


class Samples:
    """Watches one step. A sample is one index of the first axis of the model's first argument."""

    def __init__(
        self,
        models: Sequence[torch.nn.Module],
        working: Callable[[], AbstractContextManager[None]],
    ) -> None:
        self._working = working
        self._models = {id(model) for model in models}
        # Some outermost modules only hold the model, and are never called themselves.
        self._entries = self._models | {id(part) for each in models for part in each.children()}
        self._batches: dict[int, list[torch.Tensor]] = {}  # by the module's id
        self._hook = register_module_forward_hook(self._after_forward, with_kwargs=True)

    def forget(self) -> None:
        self._batches = {}

    def stop(self) -> None:
        self._hook.remove()

    def write(self, record: RecordWriter) -> None:
        for rows in self._rows():
            record.add("samples", size=rows.shape[1], digests=[_digest(row) for row in rows])

    def digests(self) -> list[str]:
        return [_digest(row) for rows in self._rows() for row in rows]

    def _rows(self) -> Iterator[torch.Tensor]:
        chosen = [batches for key, batches in self._batches.items() if key in self._models]
        for batch in (chosen or list(self._batches.values()) or [[]])[0]:
            yield batch.cpu().reshape(len(batch), -1).contiguous()

    def _after_forward(
        self, module: torch.nn.Module, args: Any, kwargs: dict[str, Any], _: object
    ) -> None:
        if torch.compiler.is_dynamo_compiling():  # compiled code must stay as it is
            return
        key = id(module)
        if key not in self._entries or is_recomputing() or not torch.is_grad_enabled():
            return
        if key not in self._models and self._batches and key not in self._batches:
            return
        with self._working():
            leaves = tree_leaves((args, kwargs))
            batch = next((each for each in leaves if isinstance(each, torch.Tensor)), None)
            batches = self._batches.setdefault(key, [])
            # A later pipeline stage is given activations, which need a gradient.
            if batch is not None and _is_data(batch):
                batches.append(local_tensor(batch).clone())


def _is_data(batch: torch.Tensor) -> bool:
    is_plain = batch.layout == torch.strided and not (batch.is_meta or batch.is_nested)
    return is_plain and not batch.requires_grad and batch.dim() > 1 and batch.numel() > 0


def _digest(row: torch.Tensor) -> str:
    return hashlib.blake2b(row.view(torch.uint8).numpy().tobytes(), digest_size=8).hexdigest()
