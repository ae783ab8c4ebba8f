"""Gives each step of a DataLoader the same microbatches, however many ranks share them.

The probe chooses the orders and how they are dealt. Which share a rank takes, and when an order
changes, stay the trainer's, so its mistakes in those show.
"""

from __future__ import annotations

import copy
import itertools
import json
import weakref
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from typing import Any

import torch
import torch.distributed as dist
from torch.utils import data

from fp8check.adapters.pytorch.generators import Generators, digest
from fp8check.errors import ProbeError
from fp8check.patching import Arguments, Function, observe, wrap
from fp8check.probe.session import Probe


@dataclass
class _Shuffles:
    """Of one data set. The trainer's n-th different shuffle gets the probe's n-th order."""

    states: list[int] = field(default_factory=list)  # the seeds or generators that asked for them
    global_seed: int = 0  # of torch's own generator, at the last one

    def number(self, state: int) -> int:
        if state not in self.states:
            self.states.append(state)
        return self.states.index(state)


class Samplers:
    def __init__(self, probe: Probe, generators: Generators) -> None:
        self._probe = probe
        self._generators = generators
        self._settings = probe.require_settings()
        self._batch_sizes: weakref.WeakKeyDictionary[object, int] = weakref.WeakKeyDictionary()
        self._shuffles: dict[str, _Shuffles] = {}  # by the data set's length
        scratch = self._settings.scratch
        self._file = scratch / "fp8check-shuffles.json" if scratch else None  # for a later phase
        if self._file and self._settings.phase_start > 1 and self._file.exists():
            stored = json.loads(self._file.read_text())
            self._shuffles = {length: _Shuffles(**each) for length, each in stored.items()}

    def install(self) -> None:
        observe(data, "BatchSampler.__init__", self._before_batching)
        wrap(data, "DistributedSampler.__iter__", self._share)
        wrap(data, "RandomSampler.__iter__", self._shuffle)

    def end_step(self) -> None:
        if self._probe.is_capturing:
            own = {length: each.states for length, each in self._shuffles.items()}
            self._require_equal_shuffles(self._probe.exchange.gather(own))

    def _before_batching(self, call: Arguments) -> None:
        if isinstance(call["sampler"], data.DistributedSampler):
            self._batch_sizes[call["sampler"]] = call["batch_size"]

    def _share(self, original: Function, sampler: Any, /) -> Iterator[int]:
        """Ranks take whole batches in turn, where PyTorch has them take single samples."""
        stand_in, ranks = copy.copy(sampler), sampler.num_replicas
        if sampler.shuffle:
            shuffles = self._remember(len(sampler.dataset), sampler.seed + sampler.epoch)
            stand_in.seed = sampler.seed - shuffles.states[0] + self._settings.seed
        shares = []
        for stand_in.rank in range(ranks):
            shares.append(list(original(stand_in)))
        order = list(itertools.chain.from_iterable(zip(*shares, strict=True)))
        size = self._batch_sizes.get(sampler, 1)
        rounds = (order[at : at + size * ranks] for at in range(0, len(order), size * ranks))
        for batch in rounds:
            count = len(batch) // ranks  # an epoch's last may be short
            yield from batch[sampler.rank * count :][:count]

    def _shuffle(self, original: Function, sampler: Any, /) -> Iterator[int]:
        """The orders are DistributedSampler's, which many trainers take only for several ranks."""
        length, generator = len(sampler.data_source), sampler.generator or torch.default_generator
        is_forgotten = sampler.generator is None and self._was_generator_forgotten(length)
        state = digest(generator.get_state())
        order = list(original(sampler))
        if not (sampler.replacement or len(order) != length or is_forgotten):
            seed = self._settings.seed + self._remember(length, state).number(state)
            order = torch.randperm(length, generator=torch.Generator().manual_seed(seed)).tolist()
        yield from order

    def _was_generator_forgotten(self, length: int) -> bool:
        """A resume that neither restores nor seeds it anew cannot go on with the right order."""
        shuffles, generators = self._shuffles.get(str(length)), self._generators
        if shuffles is None or self._settings.phase_start <= 1 or generators.were_restored:
            return False
        is_known = digest(torch.get_rng_state()) in shuffles.states
        is_reseeded = generators.were_seeded and torch.initial_seed() != shuffles.global_seed
        return not (is_known or is_reseeded)

    def _remember(self, length: int, state: int) -> _Shuffles:
        shuffles = self._shuffles.setdefault(str(length), _Shuffles())
        shuffles.number(state)
        shuffles.global_seed = torch.initial_seed()
        is_first_rank = not dist.is_initialized() or dist.get_rank() == 0
        if self._file and is_first_rank:
            draft = self._file.with_suffix(".draft")  # another rank may be reading the file
            draft.write_text(json.dumps({n: asdict(each) for n, each in self._shuffles.items()}))
            draft.replace(self._file)
        return shuffles

    def _require_equal_shuffles(self, ranks: list[dict[str, list[int]]]) -> None:
        firsts: dict[tuple[str, int], tuple[int, int]] = {}
        for rank, shuffles in enumerate(ranks):
            for length, states in shuffles.items():
                for number, state in enumerate(states):
                    other, theirs = firsts.setdefault((length, number), (rank, state))
                    if state != theirs:
                        return self._probe.report(
                            ProbeError(
                                f"ranks {other} and {rank} shuffle {length} samples in different "
                                "orders, so their shares do not fit together: give their samplers "
                                "one seed, or set `probe: {data: keep}` if each has its own data"
                            )
                        )
        return None
