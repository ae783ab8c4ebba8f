"""Samples each update of the optimizer, for the record's `update` lines."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch

from fp8check.probe.adapter import OptimizerState
from fp8check.probe.layout import local_tensor, locate
from fp8check.probe.source import Master, Source
from fp8check.record import RecordWriter

_SAMPLES = 32


@dataclass(frozen=True)
class _Rows:
    """The sampled elements of one master that this rank holds."""

    names: list[str]
    indices: list[int]  # in the global tensor
    within: torch.Tensor  # in the master's own elements


@dataclass
class _Sampled:
    rows: _Rows
    settings: Mapping[str, object]
    columns: dict[str, torch.Tensor] = field(default_factory=dict)


class UpdateSampler:
    """Samples stay on the device until the line is written, so that the host waits only once."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._rows: dict[Master, _Rows] = {}
        self._gradients: dict[Master, torch.Tensor] = {}
        self._optimizers: Sequence[torch.optim.Optimizer] | None = None
        self._sampled: dict[Master, _Sampled] = {}
        self._dtypes: dict[str, torch.dtype] = {}
        self._clip: float | None = None

    def before_clipping(
        self, gradients: Mapping[Master, torch.Tensor], clip: float | None, loss_scale: float
    ) -> None:
        self._gradients = {
            master: self._take(master, gradient) / loss_scale
            for master, gradient in (gradients.items() if clip else ())
        }
        self._clip = clip

    def forget_clipping(self) -> None:
        """Gradients count as they are applied."""
        self._gradients, self._clip = {}, None

    def before(self, optimizers: Sequence[torch.optim.Optimizer] | None, loss_scale: float) -> None:
        self._optimizers, self._sampled, self._dtypes = optimizers, {}, {}
        for master, state in self._source.states(optimizers):
            if state is not None:
                self._sampled[master] = self._sample(master, state, loss_scale)

    def after(self, record: RecordWriter, step: int) -> None:
        for master, state in self._source.states(self._optimizers):
            if master in self._sampled:
                updated = self._take(master, self._source.read_master(master, state))
                self._sampled[master].columns["updated"] = updated
        sampled = [each for each in self._sampled.values() if each.rows.names]
        self._sampled = {}
        groups, numbers = _groups(sampled)
        seen = (name for each in sampled for name in each.columns)
        columns = list(dict.fromkeys(["master", "grad", "applied", "updated", *seen]))
        places = torch.tensor(
            [
                (number, index)
                for each, own in zip(sampled, numbers, strict=True)
                for number, index in zip(own, each.rows.indices, strict=True)
            ],
            dtype=torch.float64,
            device="cpu",
        )
        table = torch.cat([places.view(-1, 2), _table(sampled, columns)], dim=1)
        names = ["name", "index", *columns]
        record.update(table, names, groups, step=step, clip=self._clip, dtypes=self._dtypes or None)

    def _sample(self, master: Master, state: OptimizerState, loss_scale: float) -> _Sampled:
        values = self._source.read_master(master, state)
        gradient = self._source.read_gradient(master)
        settings = {"algorithm": "frozen"} if gradient is None else state.settings
        before = self._take(master, values)
        sampled = _Sampled(self._rows[master], settings, {"master": before})
        if gradient is None:
            return sampled
        applied = self._take(master, gradient) / loss_scale
        sampled.columns |= {"grad": self._gradients.get(master, applied), "applied": applied}
        for name, moment in state.moments.items():
            taken = torch.zeros_like(before) if moment is None else self._take(master, moment)
            sampled.columns[name] = taken
        kept = {"master": values, **state.moments}
        dtypes = {name: each.dtype for name, each in kept.items() if each is not None}
        for name, dtype in {**dtypes, **state.dtypes}.items():  # the coarsest of each column
            self._dtypes[name] = max(dtype, self._dtypes.get(name, dtype), key=_epsilon)
        return sampled

    def _take(self, master: Master, data: torch.Tensor) -> torch.Tensor:
        if master not in self._rows:
            self._rows[master] = self._find_rows(master, data)
        flat = local_tensor(data).reshape(-1)
        return flat.index_select(0, self._rows[master].within.to(flat.device)).double()

    def _find_rows(self, master: Master, data: torch.Tensor) -> _Rows:
        names, indices, own, start = [], [], [], 0
        for piece in self._source.pieces(master, data):
            count = math.prod(piece.place.shape)
            positions = np.unique((2 * np.arange(_SAMPLES) + 1) * count // (2 * _SAMPLES))
            held, within = locate(piece, positions)
            names += [piece.place.name] * len(within)
            indices += positions[held].tolist()
            own += (start + within).tolist()
            start += piece.data.numel()
        return _Rows(names, indices, torch.tensor(own, dtype=torch.int64, device=data.device))


def _epsilon(dtype: torch.dtype) -> float:
    return torch.finfo(dtype).eps


def _groups(sampled: Sequence[_Sampled]) -> tuple[list[dict[str, object]], list[list[int]]]:
    """One group for each distinct setting, and for each row its name's place in all of them."""
    keys = [json.dumps(each.settings, default=float) for each in sampled]
    names: dict[str, dict[str, None]] = {key: {} for key in keys}
    for key, each in zip(keys, sampled, strict=True):
        names[key] |= dict.fromkeys(each.rows.names)
    listed = ((key, name) for key, own in names.items() for name in own)
    numbers = {entry: number for number, entry in enumerate(listed)}
    groups = [json.loads(key) | {"names": list(own)} for key, own in names.items()]
    pairs = zip(keys, sampled, strict=True)
    return groups, [[numbers[key, name] for name in each.rows.names] for key, each in pairs]


def _table(sampled: Sequence[_Sampled], columns: Sequence[str]) -> torch.Tensor:
    """[rows, columns], with NaN for a value that a row lacks."""
    if not sampled:
        return torch.empty(0, len(columns), dtype=torch.float64, device="cpu")
    device = sampled[0].columns["master"].device
    parts = []
    for each in sampled:
        missing = torch.full_like(each.columns["master"], math.nan)
        row = [each.columns.get(name, missing).to(device) for name in columns]
        parts.append(torch.stack(row, dim=1))
    return torch.cat(parts).cpu()
