"""Seeds the weights that the trainer drew, and hides nothing that it did with them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass

import torch

from fp8check.errors import EscapeError
from fp8check.probe import weights
from fp8check.probe.layout import Piece, cut, whole_piece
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
        self._handed_over: dict[str, _Start] = {}
        self._was_any_overwritten = False

    def hand_over(self) -> None:
        """A library is about to shard or replace the parameters, and must carry their values over.

        They are then known by name, and are not seeded again, which would hide its faults.
        """
        source, self._was_any_overwritten = self._source, self.were_loaded
        for parameter, boxes in source.layout.items() if source else ():
            if not parameter.is_meta and 0 not in boxes[0].shape:
                is_as_left = parameter in self._starts and not self._was_overwritten(parameter)
                own = self._starts[parameter].own if is_as_left else []
                self._handed_over[boxes[0].name] = _Start(self._mark(parameter), own)
        self._source, self._starts = None, {}

    @property
    def handed_over(self) -> list[str]:
        return list(self._handed_over)

    def follow(self, source: Source, carried: Collection[str] = ()) -> None:
        """Seeds the parameters that are new, or that were placed anew before any update.

        `carried` are the names that any rank has handed over.
        """
        known = self._source.layout if self._source else {}
        fresh = [key for key in source.layout if key not in known]
        for parameter, boxes in source.layout.items():
            if parameter in self._starts and known.get(parameter, boxes) != boxes:
                self._restore(parameter)
                fresh.append(parameter)
        self._source = source
        loaded, masters = self.loads.read(), _by_parameter(source.masters)
        for parameter in fresh:
            name = source.layout[parameter][0].name
            if name in carried:
                own = self._handed_over[name].own if name in self._handed_over else []
                self._starts[parameter] = _Start(self._mark(parameter), self._share(own, parameter))
            else:
                self._start(source, parameter, masters[parameter], loaded)
        self._handed_over = {}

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
        for start in (*self._starts.values(), *self._handed_over.values()):
            if start.own and 0 < len(start.mark) <= len(flat):
                mark = start.mark.to(flat)
                windows = flat.unfold(0, len(mark), 1)
                if (windows[windows[:, 0] == mark[0]] == mark).all(1).any():
                    start.own = []

    @property
    def were_loaded(self) -> bool:
        is_known = self.loads.has_any or self._was_any_overwritten
        return is_known or any(map(self._was_overwritten, self._starts))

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
        local = list(source.held(parameter))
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

    def _share(self, own: list[Piece], parameter: torch.Tensor) -> list[Piece]:
        """Of the trainer's values of a whole parameter, those that this rank has kept."""
        assert self._source is not None
        held = list(self._source.held(parameter))
        if len(own) == 1 and all(own[0].data.shape == each.place.shape for each in held):
            return [cut(own[0].data, each) for each in held]
        return own if [each.place for each in own] == [each.place for each in held] else []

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
        held = [piece.data.reshape(-1) for piece in self._source.held(parameter)]
        flat = torch.cat(held) if len(held) > 1 else next(iter(held), torch.empty(0))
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
