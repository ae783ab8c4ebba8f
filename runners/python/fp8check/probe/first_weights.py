"""Seeds the weights that the trainer drew, and hides nothing that it did with them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import torch

from fp8check.errors import EscapeError
from fp8check.probe import weights
from fp8check.probe.layout import Piece, pieces, whole_piece
from fp8check.probe.loads import Loads, Samples, is_among
from fp8check.probe.settings import Settings
from fp8check.probe.source import Master, Source

_MARK_SIZE = 64


@dataclass
class _Start:
    """A parameter, from when it is first followed until its first update."""

    mark: torch.Tensor  # some of the values that the probe left, to tell if the trainer wrote more
    own: list[Piece]  # the trainer's values, if they were replaced


class FirstWeights:
    """Seeding happens when the optimizer is made, so whatever is loaded later overwrites it."""

    def __init__(self, settings: Settings) -> None:
        self.loads = Loads(settings.out / "loaded")
        self._settings = settings
        # A later phase loads weights that the first one has perturbed.
        self._perturb = settings.perturb if settings.phase_start <= 1 else 0
        self._source: Source | None = None
        self._starts: dict[torch.Tensor, _Start] = {}

    def follow(self, source: Source) -> None:
        """Seeds the parameters that are new, or that were placed anew before any update."""
        known = self._source.layout if self._source else {}
        fresh = [key for key in source.layout if key not in known]
        for parameter, boxes in source.layout.items():
            if parameter in self._starts and known.get(parameter, boxes) != boxes:
                self._restore(parameter)
                fresh.append(parameter)
        self._source = source
        loaded, masters = self.loads.read(), _by_parameter(source.masters)
        for parameter in fresh:
            self._start(source, parameter, masters[parameter], loaded)

    def after_load(self) -> None:
        """A run that measures noise perturbs loaded weights too."""
        if self._source is not None and self._perturb:
            masters = _by_parameter(self._source.masters)
            for parameter in filter(self._was_overwritten, list(self._starts)):
                for piece in self._source.holders(parameter, masters[parameter]):
                    weights.perturb(piece, self._perturb)
                self._starts[parameter] = _Start(self._mark(parameter), [])

    def after_broadcast(self, sent: torch.Tensor) -> None:
        """The ranks may start apart in the weights that `sent` holds, alone or packed."""
        flat = sent.reshape(-1)
        for start in self._starts.values():
            if start.own and len(start.mark) <= len(flat):
                mark = start.mark.to(flat)
                windows = flat.unfold(0, len(mark), 1)
                if (windows[windows[:, 0] == mark[0]] == mark).all(1).any():
                    start.own = []

    @property
    def were_loaded(self) -> bool:
        return self.loads.has_any or any(map(self._was_overwritten, self._starts))

    def take_own(self) -> Iterator[Piece]:
        """Before an update: the trainer's values of the weights that are still as seeded."""
        for parameter, start in self._starts.items():
            if start.own and not self._was_overwritten(parameter):
                yield from start.own
        self._starts = {}

    def _start(
        self, source: Source, parameter: torch.Tensor, masters: list[Master], loaded: Samples
    ) -> None:
        settings, boxes = self._settings, source.layout[parameter]
        if parameter.is_meta:
            return
        local = list(pieces(source.read_values(parameter), boxes))
        if settings.exact:
            _require_wide(local)
        meaning = None
        if settings.weights == "seeded":
            values = source.whole_values(parameter)
            if not any(is_among(piece, loaded) for piece in (whole_piece(values), *local)):
                meaning = weights.meaning_of(values, boxes[0], frozen=not parameter.requires_grad)
        own = [Piece(each.place, each.data.clone()) for each in local if meaning]
        if meaning or self._perturb:
            for piece in source.holders(parameter, masters):
                if meaning:
                    weights.seed(piece, meaning, settings.seed, settings.weight_std)
                if self._perturb:
                    weights.perturb(piece, self._perturb)
        self._starts[parameter] = _Start(self._mark(parameter), own)

    def _restore(self, parameter: torch.Tensor) -> None:
        assert self._source is not None
        if self._starts[parameter].own and not self._was_overwritten(parameter):
            own = self._starts[parameter].own
            for piece, before in zip(self._source.holders(parameter, []), own, strict=True):
                piece.data.copy_(before.data)

    def _was_overwritten(self, parameter: torch.Tensor) -> bool:
        """A later cast to 16 bits changes no seeded value by more than this allows."""
        now, then = self._mark(parameter), self._starts[parameter].mark
        return now.shape != then.shape or not now.allclose(then, 2**-8, 2**-24, equal_nan=True)

    def _mark(self, parameter: torch.Tensor) -> torch.Tensor:
        """A run of values that starts at the first that is not zero."""
        assert self._source is not None
        flat = whole_piece(self._source.read_values(parameter)).data.reshape(-1)
        first = int((flat != 0).byte().argmax()) if len(flat) else 0
        return flat[first : first + _MARK_SIZE].to("cpu", torch.float64, copy=True)


def _by_parameter(masters: list[Master]) -> dict[torch.Tensor, list[Master]]:
    grouped = defaultdict(list)
    for master in masters:
        grouped[master.parameter].append(master)
    return grouped


def _require_wide(local: list[Piece]) -> None:
    for piece in local:
        if piece.data.dtype != torch.float64:
            raise EscapeError(
                f"the parameter {piece.place.name} escaped `exact`: it is {piece.data.dtype}. "
                "Create it with a torch factory function, after fp8check.start() if you attach "
                "explicitly, or use `numerics: native`"
            )
