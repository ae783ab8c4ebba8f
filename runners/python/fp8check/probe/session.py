"""The probe's state in one process: the step in progress, and what was seen of it so far."""

from __future__ import annotations

import atexit
import contextlib
import multiprocessing.util
import os
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Protocol

import torch
import torch.distributed as dist
from torch.utils._python_dispatch import _disable_current_modes

from fp8check.errors import EscapeError, ProbeError, UnsupportedError
from fp8check.probe import weights
from fp8check.probe.environment import describe_environment
from fp8check.probe.fp8_uses import Fp8Use, Fp8Uses
from fp8check.probe.layout import Boxes, Piece, forward_order
from fp8check.probe.loss import StepLoss, scalar
from fp8check.probe.settings import Settings
from fp8check.record import RecordWriter, Scaling


class Source(Protocol):
    """A framework's view of the model that is being trained."""

    modules: list[torch.nn.Module]
    optimizers: list[torch.optim.Optimizer]
    layout: dict[torch.Tensor, Boxes]  # by parameter

    def masters(self) -> Iterable[Piece]:
        """The weights that the optimizer updates."""

    def copies(self) -> Iterable[Piece]:
        """The weights that forward reads, where the framework keeps them apart from the masters."""

    def gradients(self) -> Iterable[Piece]:
        """Fully reduced. Called on every rank at the same point, so it may communicate."""

    def completed_steps(self) -> int:
        """The optimizer's own count, which a checkpoint restores."""


class Probe:
    """What `fp8check.attach` returns. Without settings, it records nothing."""

    def __init__(self, settings: Settings | None) -> None:
        self.settings = settings
        self.source: Source | None = None
        self.features: Counter[str] = Counter()
        self.loss = StepLoss()
        self._is_working = False
        self._writer: RecordWriter | None = None
        self._step: int | None = None
        self._metrics: dict[str, torch.Tensor | float] = {}
        self._fp8_uses = Fp8Uses()
        self._has_gradients = False
        self._has_stepped = False
        self._notes: set[str] = set()
        self._order: dict[str, float] = {}

    def log(self, **metrics: torch.Tensor | float) -> None:
        """Adds metrics to the step in progress, or replaces `loss` or `grad_norm`."""
        if self.settings is not None:
            self._metrics |= metrics

    def note(self, text: str) -> None:
        """Adds a line to the case's report."""
        if self.settings is not None:
            self._notes.add(text)

    def count(self, feature: str, times: int = 1) -> None:
        """Counts work that the case asked for, for the `features` check."""
        if not self._is_working:
            self.features[feature] += times

    def offer(self, metric: str, value: torch.Tensor | float) -> None:
        """As `log`, but yields to a value that the step already has."""
        self._metrics.setdefault(metric, value)

    def follow(self, source: Source) -> None:
        self.source = source
        self._order = forward_order(boxes[0].name for boxes in source.layout.values())

    def report(self, error: ProbeError) -> None:
        """Tells the harness that the probe gave up, so that it does not blame the trainer."""
        if isinstance(error, UnsupportedError) and not self._has_stepped:
            self._record().unsupported(str(error))
        else:
            self._record().error(str(error))

    def initialize(self, pieces: Iterable[Piece]) -> None:
        """Sets the initial weights, after making sure that widening reached them."""
        settings = self._require_settings()
        with self._working():
            for piece in pieces:
                if settings.exact and piece.data.dtype != torch.float64:
                    raise EscapeError(
                        f"the parameter {piece.place.name} escaped `exact`: it is "
                        f"{piece.data.dtype}. Create it with a torch factory function, after "
                        "fp8check.start() if you attach explicitly, or use `numerics: native`"
                    )
                weights.initialize(piece, settings)

    @property
    def step(self) -> int:
        """Settled at first use, which comes after the trainer has loaded its checkpoint."""
        if self._step is None:
            done = self.source.completed_steps() if self.source else 0
            self._step = self._require_settings().first_step or done + 1
        return self._step

    @property
    def is_capturing(self) -> bool:
        return self.source is not None and self.step in self._require_settings().capture

    def capture_fp8(self, describe: Callable[[], Fp8Use]) -> None:
        """Call as a GEMM is given a weight. `describe` runs unwidened, to keep fp32 scales."""
        with self._working():
            use = describe()
            if self._fp8_uses.is_news(use):
                for piece, scaling in use.pieces():
                    self._write(use.role, piece, scaling)

    def capture_gradients(self) -> None:
        """Call after all reductions and before clipping. Only a step's first call counts."""
        if self.source is not None and self.is_capturing and not self._has_gradients:
            count = self._capture("grad", self.source.gradients())
            if count == 0:
                self.note(
                    "a rank stepped with no gradient on any of the weights that the probe follows: "
                    "were they replaced, as by sharding, after the optimizer was made?"
                )
        self._has_gradients = True

    def capture_weights(self) -> None:
        """Call after backward and before the update."""
        if self.source is not None and self.is_capturing:
            self._capture("master", self.source.masters())
            self._capture("param", self.source.copies())

    def finish_step(self) -> None:
        with self._working():
            metrics = {name: scalar(value) for name, value in self._metrics.items()}
            loss = self.loss.combine(self.step)
            if loss is not None:
                metrics.setdefault("loss", loss * self._require_settings().loss_factor)
            self._record().step(self.step, metrics)
        self._step, self._has_stepped = self.step + 1, True
        self.discard_step()

    def discard_step(self) -> None:
        """Forgets what was seen since the last step ended."""
        self.loss, self._metrics, self._fp8_uses = StepLoss(), {}, Fp8Uses()
        self._has_gradients = False
        if self._writer is not None:
            self._writer.discard()

    def _capture(self, role: str, pieces: Iterable[Piece]) -> int:
        """Returns how many there were."""
        count = 0
        with self._working():
            for piece in pieces:
                self._write(role, piece)
                count += 1
        return count

    def _write(self, role: str, piece: Piece, scaling: Scaling | None = None) -> None:
        order = self._order.get(piece.place.name)
        self._record().tensor(role, piece.data, piece.place, scaling, order)

    @contextlib.contextmanager
    def _working(self) -> Iterator[None]:
        """The probe's own operators are neither widened, nor counted, nor differentiated."""
        self._is_working = True
        try:
            with _disable_current_modes(), torch.no_grad():
                yield
        finally:
            self._is_working = False

    def _require_settings(self) -> Settings:
        assert self.settings is not None, "hooks are installed only inside an fp8check run"
        return self.settings

    def _record(self) -> RecordWriter:
        """Opened late: the rank may be unknown before, and a launcher process needs none."""
        if self._writer is None:
            settings = self._require_settings()
            rank = dist.get_rank() if dist.is_initialized() else int(os.environ.get("RANK", 0))
            self._writer = RecordWriter(settings.out, rank, describe_environment())
            # A forked rank skips atexit, and a plain process may skip multiprocessing's clean-up.
            # A finalizer runs once, and only in the process that made it.
            end = multiprocessing.util.Finalize(None, self._end, exitpriority=0)
            atexit.register(end)
        return self._writer

    def _end(self) -> None:
        crashed = hasattr(sys, "last_value")
        for text in sorted(self._notes):
            self._record().note(text)
        if not crashed:
            self._record().end(self.features)
