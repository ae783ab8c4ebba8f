"""The probe's state in one process: the step in progress, and what was seen of it so far."""

from __future__ import annotations

import atexit
import contextlib
import multiprocessing.util
import os
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NoReturn

import torch
import torch.distributed as dist
from torch.utils._python_dispatch import _disable_current_modes

from fp8check.errors import EscapeError, ProbeError, UnsupportedError
from fp8check.probe import weights
from fp8check.probe.adapter import Adapter
from fp8check.probe.fp8_uses import Fp8Use, Fp8Uses
from fp8check.probe.layout import Piece, forward_order
from fp8check.probe.loss import StepLoss, scalar
from fp8check.probe.settings import Settings
from fp8check.probe.source import Source
from fp8check.record import RecordWriter, Scaling


class Probe:
    """What `fp8check.attach` returns. Without settings, it records nothing.

    An adapter leads it through each step: `loss.add` for each microbatch, `capture_gradients`,
    `before_update`, `after_update` and `finish_step`. A skipped step has no update.
    """

    def __init__(
        self, settings: Settings | None, environment: Callable[[], dict[str, object]] = dict
    ) -> None:
        self.settings = settings
        self.adapters: list[Adapter] = []
        self.source: Source | None = None
        # Whether an optimizer that is made now is followed. An adapter turns it off while its
        # library makes inner optimizers.
        self.is_searching = settings is not None and settings.attach == "auto"
        self.features: Counter[str] = Counter()
        self.loss = StepLoss()
        self._environment = environment
        self._is_working = False
        self._writer: RecordWriter | None = None
        self._step: int | None = None
        self._metrics: dict[str, torch.Tensor | float] = {}
        self._fp8_uses = Fp8Uses()
        self._has_gradients = False
        self._has_stepped = False
        self._notes: set[str] = set()
        self._order: dict[str, float] = {}
        self._seeded: set[torch.Tensor] = set()

    def log(self, **metrics: torch.Tensor | float) -> None:
        """Adds metrics to the step in progress, or replaces `loss` or `grad_norm`."""
        if self.settings is not None:
            self._metrics |= metrics

    def log_eval(self, **metrics: torch.Tensor | float) -> None:
        """Records an evaluation of the weights that the last step left."""
        if self.settings is not None:
            with self.working():
                values = {name: scalar(value) for name, value in metrics.items()}
                self.record.eval(self.step - 1, values)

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
        """Records `source` from now on, and seeds those of its weights that are new."""
        settings = self.require_settings()
        for adapter in self.adapters:
            adapter.adopt(source)
        if self.source is not None and settings.weights == "seeded":
            known = self.source.layout
            self._seeded -= {key for key, boxes in source.layout.items() if known.get(key) != boxes}
        self.source = source
        self._order = forward_order(boxes[0].name for boxes in source.layout.values())
        with self.working():
            for parameter in [key for key in source.layout if key not in self._seeded]:
                masters = [master for master in source.masters if master.parameter is parameter]
                for piece in source.holders(parameter, masters):
                    if settings.exact and piece.data.dtype != torch.float64:
                        raise EscapeError(
                            f"the parameter {piece.place.name} escaped `exact`: it is "
                            f"{piece.data.dtype}. Create it with a torch factory function, after "
                            "fp8check.start() if you attach explicitly, or use `numerics: native`"
                        )
                    weights.initialize(piece, settings)
                self._seeded.add(parameter)

    def refuse(self, reason: str) -> NoReturn:
        """Ends the run as `unsupported`, even if the trainer catches the error."""
        raise UnsupportedError(reason)

    def report(self, error: ProbeError) -> None:
        """Tells the harness that the probe gave up, so that it does not blame the trainer."""
        if isinstance(error, UnsupportedError) and not self._has_stepped:
            self.record.unsupported(str(error))
        else:
            self.record.error(str(error))

    @property
    def step(self) -> int:
        """Settled at first use, which comes after the trainer has loaded its checkpoint."""
        if self._step is None:
            done = self.source.completed_steps() if self.source else 0
            self._step = self.require_settings().first_step or done + 1
        return self._step

    @property
    def is_capturing(self) -> bool:
        return self.source is not None and self.step in self.require_settings().capture

    def capture(
        self, role: str, pieces: Iterable[Piece], scaling: Scaling | None = None, **fields: object
    ) -> None:
        """Adds pieces to a captured step, with `fields` as for `RecordWriter.tensor`."""
        if self.is_capturing:
            with self.working():
                for piece in pieces:
                    self.record.tensor(role, piece.data, piece.place, scaling, None, **fields)

    def capture_fp8(self, describe: Callable[[], Fp8Use]) -> None:
        """Call as a GEMM is given a weight. `describe` runs unwidened, to keep fp32 scales."""
        with self.working():
            use = describe()
            if self._fp8_uses.is_news(use):
                for piece, scaling in use.pieces():
                    self.capture(use.role, [piece], scaling)

    def capture_gradients(self, *, clip: float | None = None, loss_scale: float = 1.0) -> None:
        """Call after all reductions and before clipping. Only a step's first call counts.

        `clip` is the limit of the global norm. The gradients are `loss_scale` times too large.
        """
        if self.source is not None and self.is_capturing and not self._has_gradients:
            with self.working():
                for master in self.source.masters:
                    if (gradient := self.source.read_gradient(master)) is not None:
                        gradient = gradient if loss_scale == 1 else gradient / loss_scale
                        self.capture("grad", self.source.pieces(master, gradient))
        self._has_gradients = True

    def before_update(
        self, optimizers: Sequence[torch.optim.Optimizer] | None = None, *, loss_scale: float = 1.0
    ) -> None:
        """Call once the gradients are as `optimizers` (by default all) will apply them."""
        self.capture_gradients(loss_scale=loss_scale)
        self._capture_weights()

    def after_update(self) -> None:
        """Call as soon as the masters have their new values."""

    def finish_step(self, *, skipped: bool = False) -> None:
        if skipped:
            self._capture_weights()
        with self.working():
            for adapter in self.adapters:
                adapter.end_step()
            metrics = {name: scalar(value) for name, value in self._metrics.items()}
            loss = self.loss.combine(self.step)
            if loss is not None:
                metrics.setdefault("loss", loss * self.require_settings().loss_factor)
            self.record.arrange(self._order)
            self.record.step(self.step, metrics, skipped=skipped)
        self._step, self._has_stepped = self.step + 1, True
        self.discard_step()

    def discard_step(self) -> None:
        """Forgets what was seen since the last step ended, as when a step is run again."""
        self.loss, self._metrics, self._fp8_uses = StepLoss(), {}, Fp8Uses()
        self._has_gradients = False
        if self._writer is not None:
            self._writer.discard()

    @contextlib.contextmanager
    def working(self) -> Iterator[None]:
        """The probe's own operators are neither widened, nor counted, nor differentiated."""
        was_working, self._is_working = self._is_working, True
        try:
            with _disable_current_modes(), torch.no_grad():
                yield
        finally:
            self._is_working = was_working

    def require_settings(self) -> Settings:
        assert self.settings is not None, "hooks are installed only inside an fp8check run"
        return self.settings

    @property
    def record(self) -> RecordWriter:
        """Opened late: the rank may be unknown before, and a launcher process needs none."""
        if self._writer is None:
            rank = dist.get_rank() if dist.is_initialized() else int(os.environ.get("RANK", 0))
            self._writer = RecordWriter(self.require_settings().out, rank, self._environment())
            # A forked rank skips atexit, and a plain process may skip multiprocessing's clean-up.
            # A finalizer runs once, and only in the process that made it.
            end = multiprocessing.util.Finalize(None, self._end, exitpriority=0)
            atexit.register(end)
        return self._writer

    def _capture_weights(self) -> None:
        if self.source is not None and self.is_capturing:
            with self.working():
                for master, state in self.source.states():
                    values = self.source.read_master(master, state)
                    self.capture("master", self.source.pieces(master, values))
                self.capture("param", self.source.copies())

    def _end(self) -> None:
        crashed = hasattr(sys, "last_value")
        for text in sorted(self._notes):
            self.record.note(text)
        if not crashed:
            self.record.end(self.features)
