"""Gives each of torchtitan's steps the same microbatches, however many ranks share them.

torchtitan gives each rank its own documents, and packs those into sequences. Here every rank packs
them all, and the ranks take batches in turn. Which turn is a rank's stays torchtitan's choice.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from types import ModuleType
from typing import Any

from fp8check.patching import Arguments, Function, observe, when_imported, wrap


@dataclass
class _Share:
    rank: int
    ranks: int
    batch_size: int = 1


class Shares:
    def __init__(self) -> None:
        self._asked = _Share(0, 1)  # by the data set that is being made

    def install(self) -> None:
        def patch(texts: ModuleType) -> None:
            vars(texts)["split_dataset_by_node"] = self._split
            wrap(texts, "HuggingFaceTextDataset.__init__", self._making_dataset)
            wrap(texts, "HuggingFaceTextDataset.__iter__", _take_turns)
            observe(texts, "ParallelAwareDataloader.__init__", _before_batching)

        when_imported("torchtitan.hf_datasets.text_datasets", patch)

    def _split(self, documents: Any, rank: int, world_size: int) -> Any:
        self._asked = _Share(rank, world_size)
        return documents

    def _making_dataset(self, original: Function, dataset: Any, /, *args: Any, **kw: Any) -> None:
        self._asked = _Share(0, 1)
        original(dataset, *args, **kw)
        dataset.fp8check_share = self._asked  # so that it goes along to a loader's workers


def _before_batching(call: Arguments) -> None:
    if share := getattr(call["dataset"], "fp8check_share", None):
        share.batch_size = call["kwargs"].get("batch_size") or 1


def _take_turns(original: Function, dataset: Any, /) -> Iterator[Any]:
    """All ranks' batches are read before the first sample, so a checkpoint lies between rounds."""
    share, samples = dataset.fp8check_share, original(dataset)
    while batches := list(itertools.islice(samples, share.batch_size * share.ranks)):
        size = len(batches) // share.ranks  # the last round may be short
        yield from batches[share.rank * size :][:size]
