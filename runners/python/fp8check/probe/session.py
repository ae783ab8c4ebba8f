"""The probe's state in one process: the step in progress, and what was seen of it so far."""

from __future__ import annotations

import atexit
import contextlib
import math
import multiprocessing.util
import os
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn

import torch
import torch.distributed as dist
from torch.utils._python_dispatch import _disable_current_modes

from fp8check.errors import ProbeError, UnsupportedError
from fp8check.probe import compiled, excerpts, order
from fp8check.probe.adapter import Adapter
from fp8check.probe.exchange import Exchange
from fp8check.probe.first_weights import FirstWeights
from fp8check.probe.fp8_uses import Fp8Use, Fp8Uses
from fp8check.probe.graphs import Graphs
from fp8check.probe.layout import LayoutRule, Piece
from fp8check.probe.loss import StepLoss, scalar
from fp8check.probe.samples import Samples
from fp8check.probe.settings import Settings
from fp8check.probe.source import Master, Source
from fp8check.probe.trace import Trace
from fp8check.probe.updates import UpdateSampler
from fp8check.record import RecordWriter, Scaling

Optimizers = Sequence[torch.optim.Optimizer]

_WEIGHT_ROLES = ("master", "param", "grad", "fp8", "fp8_columnwise", "initial", "updated")


@dataclass
class _Step:
    loss: StepLoss
    metrics: dict[str, torch.Tensor | float] = field(default_factory=dict)
    fp8_uses: Fp8Uses = field(default_factory=Fp8Uses)
    # By role. They are held back, since they may yet be clipped in a way that cannot be replayed.
    gradients: dict[str, list[excerpts.Part]] = field(default_factory=dict)
    has_gradients: bool = False
    has_weights: bool = False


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
        self.is_rearranging = False
        self.is_working = False
        self.has_stepped = False
        self.features: Counter[str] = Counter()
        self.exchange = Exchange()
        self.graphs = Graphs()
        if settings is not None:
            self.first_weights = FirstWeights(settings)
        self._environment = environment
        self._has_handed_over = False
        self._writer: RecordWriter | None = None
        self._number: int | None = None
        self._seen = _Step(StepLoss(self.require_eager))
        self._sampler: UpdateSampler | None = None
        self._first_runs: order.FirstRuns | None = None
        self._samples: Samples | None = None
        step = settings.traced_step if settings is not None else 0
        self._trace = Trace(self, step) if step else None
        self._order: Mapping[str, float] = {}
        # By the last step, held back while more updates may come.
        self._updated: list[excerpts.Part] = []
        self._notes: set[str] = set()
        self._reported: set[str] = set()

    def log(self, **metrics: torch.Tensor | float) -> None:
        """Adds metrics to the step in progress, or replaces `loss` or `grad_norm`."""
        if self.settings is not None:
            self._seen.metrics |= metrics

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
        if not self.is_working:
            self.graphs.each_time(lambda: self.features.update({feature: times}))

    def offer(self, metric: str, value: torch.Tensor | float) -> None:
        """As `log`, but yields to a value that the step already has."""
        self._seen.metrics.setdefault(metric, value)

    def attach(
        self, models: Sequence[Any], optimizers: Sequence[Any], rule: LayoutRule | None
    ) -> None:
        """Lets the adapter that knows these optimizers follow them."""
        if not any(each.attach(models, optimizers, rule) for each in reversed(self.adapters)):
            self.refuse(
                f"the probe has no adapter for the optimizer {type(optimizers[0]).__name__}: "
                "pass the torch.optim optimizer inside it, or read the trainer's log instead"
            )

    @contextlib.contextmanager
    def rearranging(self) -> Iterator[None]:
        """While a library shards or replaces the followed parameters. Call `follow` afterwards."""
        with self.working():
            self.first_weights.hand_over()
        source, was_searching, was_rearranging = self.source, self.is_searching, self.is_rearranging
        self.is_searching, self.is_rearranging, self._has_handed_over = False, True, True
        try:
            yield
        finally:
            self.is_searching = was_searching and self.source is source
            self.is_rearranging = was_rearranging

    def follow(self, source: Source) -> None:
        """Records `source` from now on, and seeds those of its weights that are new."""
        with self.working():
            for adapter in self.adapters:
                adapter.adopt(source)
            self.source, self._sampler = source, UpdateSampler(source)
            carried = self.first_weights.handed_over
            if self._has_handed_over:  # perhaps only rank 0 had values, and the others meta tensors
                carried = self.exchange.agree(carried, lambda ranks: sorted(set().union(*ranks)))
            self._has_handed_over = False
            self.first_weights.follow(source, set(carried))
            if self._trace is not None:
                self._trace.follow(source)
        if self._first_runs is None:
            self._first_runs = order.FirstRuns(self._open_record)
        if not self.has_stepped or self._samples is not None:
            self._watch_samples(is_wanted=True)  # the first step's number is not known yet

    def refuse(self, reason: str) -> NoReturn:
        """Ends the run as `unsupported`, even if the trainer catches the error."""
        error = UnsupportedError(reason)
        self.report(error)
        raise error

    def report(self, error: ProbeError) -> None:
        """Tells the harness why the probe gave up."""
        # A data loader's worker has no record: its rank raises the error again.
        if str(error) not in self._reported and torch.utils.data.get_worker_info() is None:
            self._reported.add(str(error))
            if isinstance(error, UnsupportedError):
                self.record.unsupported(str(error), limit=True)
            else:
                self.record.error(str(error))

    def require_eager(self) -> None:
        """For a hook that must run at every step, which it would not in a replayed graph."""
        if reason := compiled.bypass():
            self.refuse(reason)

    @property
    def loss(self) -> StepLoss:
        return self._seen.loss

    @property
    def step(self) -> int:
        """Settled at first use, which comes after the trainer has loaded its checkpoint."""
        if self._number is None:
            settings, done = self.require_settings(), 0
            with self.working():
                if self.source is not None:
                    done = self.source.completed_steps()
                if not done and settings.phase_start > 1 and self.first_weights.were_loaded:
                    done = settings.phase_start - 1
            self._number = settings.first_step or done + 1
        return self._number

    @property
    def is_capturing(self) -> bool:
        if self.graphs.is_rehearsing:
            return False
        self.require_eager()
        return self.source is not None and self.step in self.require_settings().capture

    def capture(
        self, role: str, pieces: Iterable[Piece], scaling: Scaling | None = None, **fields: object
    ) -> None:
        """Adds pieces to a captured step, with `fields` as for `RecordWriter.tensor`."""
        if self.is_capturing:
            self._write(role, pieces, scaling, **fields)

    def capture_fp8(self, describe: Callable[[], Fp8Use]) -> None:
        """Call as a GEMM is given a weight. `describe` runs unwidened, to keep fp32 scales."""
        with self.working():
            self._capture_uses(self._seen.fp8_uses.news(describe()))

    def capture_weights(self) -> None:
        """Call while the weights are as forward read them. Only a step's first call counts."""
        if self.source is None or self._seen.has_weights:
            return
        self._seen.has_weights = True
        with self.working():
            if self.is_capturing:
                self._write("master", self.source.master_pieces())
                self._write("param", self.source.copies())
            own = list(self.first_weights.take_own())
            if dist.is_initialized() and dist.get_world_size() > 1:
                self._write("initial", own)

    def capture_gradients(
        self,
        *,
        clip: float | None = None,
        loss_scale: float = 1.0,
        of: Sequence[Master] | None = None,
    ) -> None:
        """Call after all reductions and before clipping. Only a step's first call counts.

        `clip` is the limit of the global norm. The gradients are `loss_scale` times too large.
        Where a library clips and updates its masters in turns, each turn has a call `of` its own.
        """
        if self.source is None or self._sampler is None:
            return
        if self._seen.has_gradients and of is None:
            return
        self._seen.has_gradients = True
        self.require_eager()
        with self.working():
            masters = self.source.masters if of is None else of
            found = ((each, self.source.read_gradient(each)) for each in masters)
            gradients = {master: gradient for master, gradient in found if gradient is not None}
            self._sampler.before_clipping(gradients, clip or None, loss_scale)
            for master, gradient in gradients.items() if self.is_capturing else ():
                unscaled = gradient if loss_scale == 1 else gradient / loss_scale
                parts = self._parts("grad", self.source.pieces(master, unscaled))
                self._seen.gradients.setdefault("grad", []).extend(parts)

    def forget_clipping(self) -> None:
        """For clipping by anything but one global norm: updates are judged as they are applied."""
        if self._sampler is not None:
            self._sampler.forget_clipping()
        if "grad" in self._seen.gradients:
            self._seen.gradients.setdefault("unclipped_grad", self._seen.gradients.pop("grad"))
        self._seen.has_gradients = False

    def before_update(
        self, optimizers: Optimizers | None = None, *, loss_scale: float = 1.0, late: bool = False
    ) -> None:
        """Call once the gradients are as `optimizers` (by default all) will apply them.

        An update is `late` if its step has been finished, as by another optimizer's update.
        """
        if not late:
            self.capture_gradients(loss_scale=loss_scale)
            self.capture_weights()
        if self._sampler is not None:
            with self.working():
                self._sampler.before(optimizers, loss_scale)

    def after_update(self, *, late: bool = False) -> None:
        """Call as soon as the masters have their new values."""
        if self._sampler is not None:
            with self.working():
                self._sampler.after(self.record, self.step - late)
                if late:
                    self.keep_updated()
                    self.record.flush(self.step)

    def keep_updated(self) -> None:
        """Call if the last step's weights have changed since it was finished."""
        if self.has_stepped:
            with self.working():
                self._keep_updated(self.step - 1)

    def finish_step(self, *, skipped: bool = False, microbatches: int | None = None) -> None:
        """`microbatches` are those of the global batch, where the adapter knows them."""
        if skipped:
            self.capture_weights()
        with self.working():
            for adapter in self.adapters:
                adapter.end_step()
            self._capture_uses(self._seen.fp8_uses.contradictions())
            for role, parts in self._seen.gradients.items():
                for part in parts:
                    self._write_part(role, part)
            if self.source is not None:
                self._capture_buffers(self.source)
                if self._samples is not None and self.is_capturing:
                    self._samples.write(self.record)
                self._write_updated(self.step - 1)
                self._keep_updated(self.step)
                if self._first_runs is not None and not self.has_stepped:
                    times = self._first_runs.stop(self.source)
                    self._order = self.exchange.agree(times, order.merge)
            metrics = {name: scalar(value) for name, value in self._seen.metrics.items()}
            if (loss := self.loss.combine(self.exchange)) is not None:
                metrics.setdefault("loss", loss * self.require_settings().loss_factor)
            self.record.arrange(self._order)
            if self._trace is not None:
                self._trace.write()
            self.record.step(self.step, metrics, skipped=skipped, microbatches=microbatches)
            if self.step == self.require_settings().traced_step:
                self._leave()
        self._number, self.has_stepped = self.step + 1, True
        self._watch_samples(is_wanted=self.step in self.require_settings().capture)
        self.discard_step()

    def discard_step(self) -> None:
        """Forgets what was seen since the last step ended, as when a step is run again."""
        self._seen = _Step(StepLoss(self.require_eager))
        if self._samples is not None:
            self._samples.forget()
        if self._trace is not None:
            self._trace.forget()
        if self._writer is not None:
            self._writer.discard()

    @contextlib.contextmanager
    def working(self) -> Iterator[None]:
        """The probe's own operators are not widened, compiled, counted or differentiated."""
        was_working, self.is_working = self.is_working, True
        try:
            with compiled.paused(), _disable_current_modes(), torch.no_grad():
                yield
        except ProbeError as error:  # a spawned rank's errors never reach sys.excepthook
            self.report(error)
            raise
        finally:
            self.is_working = was_working

    def require_settings(self) -> Settings:
        assert self.settings is not None, "hooks are installed only inside an fp8check run"
        return self.settings

    @property
    def record(self) -> RecordWriter:
        return self._writer or self._open_record()

    def _open_record(self) -> RecordWriter:
        """As training starts: the rank may be unknown before, and a launcher process has none."""
        if self._writer is None:
            rank = dist.get_rank() if dist.is_initialized() else int(os.environ.get("RANK", 0))
            environment = self._environment()
            for adapter in self.adapters:
                environment |= adapter.describe()
            self._writer = RecordWriter(self.require_settings().out, rank, environment)
            # A forked rank skips atexit, and a plain process may skip multiprocessing's clean-up.
            # A finalizer runs once, and only in the process that made it.
            end = multiprocessing.util.Finalize(None, self._end, exitpriority=0)
            atexit.register(end)
        return self._writer

    def _write(
        self, role: str, pieces: Iterable[Piece], scaling: Scaling | None = None, **fields: object
    ) -> None:
        with self.working():
            for part in self._parts(role, pieces, scaling):
                self._write_part(role, part, **fields)

    def _capture_uses(self, uses: Iterable[Fp8Use]) -> None:
        for use in uses:
            for piece, scaling in use.pieces():
                self.capture(use.role, [piece], scaling)

    def _write_part(self, role: str, part: excerpts.Part, **fields: object) -> None:
        self.record.tensor(role, part.data, part.place, part.scaling, None, **part.fields, **fields)

    def _parts(
        self, role: str, pieces: Iterable[Piece], scaling: Scaling | None = None
    ) -> Iterator[excerpts.Part]:
        limit = self.require_settings().largest_whole if role in _WEIGHT_ROLES else math.inf
        for piece in pieces:
            yield from excerpts.parts(piece, scaling, limit)

    def _leave(self) -> NoReturn:
        """A traced run has done its job, once every rank has written that step."""
        self.exchange.agree(None, len)
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(0)

    def _watch_samples(self, *, is_wanted: bool) -> None:
        if self._samples is not None:
            self._samples.stop()
        models = self.source.modules if self.source is not None and is_wanted else None
        self._samples = Samples(models, self.working) if models else None

    def _capture_buffers(self, source: Source) -> None:
        for buffer in source.buffers() if self.is_capturing else ():
            is_local = buffer.is_local or self.require_settings().is_local(buffer.boxes[0].name)
            self._write("buffer", buffer.pieces(), local=is_local or None)

    def _keep_updated(self, step: int) -> None:
        """Where the next step's `master` will not show the weights that `step` leaves."""
        settings = self.require_settings()
        is_unseen = step + 1 not in settings.capture or step == settings.phase_end
        if self.source is not None and step in settings.capture and is_unseen:
            self._updated = list(self._parts("updated", self.source.master_pieces()))

    def _write_updated(self, step: int) -> None:
        for part in self._updated:
            self._write_part("updated", part, step=step)
        self._updated = []

    def _end(self) -> None:
        crashed = hasattr(sys, "last_value")
        for text in sorted(self._notes):
            self.record.note(text)
        if crashed:
            return
        if self.source is not None and self.has_stepped:
            self.discard_step()
            with self.working():
                if not self._updated and not self.require_settings().phase_end:
                    # Its last step was unknown.
                    self._updated = list(self._parts("updated", self.source.master_pieces()))
                self._write_updated(self.step - 1)
            self.record.arrange(self._order)
            self.record.flush(self.step - 1)
        self.record.end(self.features)
