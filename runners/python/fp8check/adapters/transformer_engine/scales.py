"""Each quantizer's format, amax and scale, for the record's `scales` lines."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from types import ModuleType
from typing import Any, NamedTuple

import torch

from fp8check.adapters.transformer_engine.layers import Layers, Slot, is_delayed
from fp8check.adapters.transformer_engine.operands import decoded_range, format_of
from fp8check.patching import when_imported
from fp8check.probe.session import Probe
from fp8check.record import ScaleEntry


@dataclass(frozen=True)
class _Entries:
    slots: list[Slot]
    # The amaxes, then the scales unless there are tiles. They stay on the GPU until the step ends.
    numbers: torch.Tensor
    format: str | None = None  # None under delayed scaling, whose GEMMs tell it


class _LineFields(NamedTuple):
    amax_is: str | None
    ranks: str | None = None
    group: str | None = None


class Scales:
    """Under delayed scaling an entry is what an update found. Otherwise it is a GEMM's operand."""

    def __init__(self, probe: Probe, layers: Layers) -> None:
        self._probe = probe
        self._layers = layers
        self._entries: list[_Entries] = []
        self._used: set[Slot] = set()  # in this step
        self._read_by_rows: set[Slot] = set()  # so a columnwise use shows no new cast
        self._formats: dict[Slot, str] = {}  # of the delayed quantizers that have reached a GEMM
        # By name. Modules that share a weight each keep a history of their own.
        self._users: dict[str, dict[Slot, int]] = {}

    def install(self) -> None:
        def patch(base: ModuleType) -> None:
            # The class has moved between modules, and all versions import it here.
            manager = base.FP8GlobalStateManager
            update = manager.reduce_and_update_fp8_tensors.__func__

            def updating(cls: type, forward: bool = True) -> None:
                self._before_update(forward)
                update(cls, forward)

            manager.reduce_and_update_fp8_tensors = classmethod(updating)

        when_imported("transformer_engine.pytorch.module.base", patch)

    def add_use(self, slot: Slot, tensor: Any, *, columnwise: bool) -> None:
        if slot.layer.is_evaluating:
            return
        graphs = self._probe.graphs
        if not columnwise:
            self._read_by_rows.add(slot)
        is_new_cast = slot.operand != "weight" and not (columnwise and slot in self._read_by_rows)
        entries = None
        if slot in self._layers.delayed and is_delayed(tensor._quantizer):
            self._formats[slot] = format_of(tensor._fp8_dtype)
        elif is_new_cast or slot not in self._used or graphs.is_recording:
            name, *numbers = decoded_range(tensor, columnwise=columnwise)
            known = [number.float() for number in numbers if number is not None]
            entries = _Entries([slot], torch.cat(known), name)

        def use() -> None:
            if entries is not None and (is_new_cast or slot not in self._used):
                self._keep(entries)
            self._used.add(slot)

        graphs.each_time(use)

    def write(self) -> None:
        """Adds the step's lines."""
        self._add_idle_updates()
        # A line holds one entry of each quantizer, whose lines must keep their order.
        lines: dict[tuple[int, _LineFields], dict[str, ScaleEntry]] = {}
        turns: Counter[str] = Counter()
        factor = self._probe.source.gradient_factor() if self._probe.source else 1
        for slot, code_format, found, used in self._fetch():
            amax, scale = found, used
            # So that layouts can be compared. Only a power of two leaves the numbers exact.
            if code_format and slot.operand == "grad_output" and factor.bit_count() == 1:
                amax, scale = amax / factor, scale and scale * factor
            for name in slot.names():
                fields = _LineFields("decoded") if code_format else self._delayed_fields(slot, name)
                # A delayed quantizer has no format if its GEMMs have all run in high precision.
                if known := code_format or self._formats.get(slot):
                    lines.setdefault((turns[name], fields), {})[name] = (known, amax, scale)
                    turns[name] += 1
        for key in sorted(lines, key=lambda key: key[0]):
            self._probe.record.scales(lines[key], **key[1]._asdict())
        self._entries, self._used = [], set()

    def _fetch(self) -> Iterator[tuple[Slot, str | None, float, float | None]]:
        """The step's entries, with one wait for the GPU."""
        if not self._entries:
            return
        device = self._entries[0].numbers.device
        numbers = iter(torch.cat([each.numbers.to(device) for each in self._entries]).tolist())
        for each in self._entries:
            amaxes = [next(numbers) for _ in each.slots]
            has_scales = len(each.numbers) > len(each.slots)
            for slot, amax in zip(each.slots, amaxes, strict=True):
                yield slot, each.format, amax, next(numbers) if has_scales else None

    def _delayed_fields(self, slot: Slot, name: str) -> _LineFields:
        is_carried = slot.operand == "weight" and slot.layer.is_recast_in_backward
        users = self._users.setdefault(name, {})
        user = users.setdefault(slot, len(users))
        group = f"module {user + 1}" if user else None
        return _LineFields("carried" if is_carried else None, slot.layer.amax_ranks, group)

    def _before_update(self, forward: bool) -> None:
        """Before the reduction, so that the harness can repeat it."""
        slots = [
            slot for slot in self._layers.delayed if (slot.operand != "grad_output") == forward
        ]
        with self._probe.working():
            self._add_state(slots)

    def _add_state(self, slots: list[Slot], *, idle: bool = False) -> None:
        if slots:
            quantizers = [self._layers.delayed[slot] for slot in slots]
            amaxes = torch.cat([quantizer.amax.reshape(1) for quantizer in quantizers])
            scales = torch.cat([quantizer.scale.reshape(1) for quantizer in quantizers])
            numbers = torch.cat([torch.zeros_like(amaxes) if idle else amaxes, scales])
            entries = _Entries(slots, numbers.float())
            self._probe.graphs.each_time(lambda: self._keep(entries))

    def _keep(self, entries: _Entries) -> None:
        """A graph's next replay would overwrite the numbers."""
        self._entries.append(replace(entries, numbers=entries.numbers.clone()))

    def _add_idle_updates(self) -> None:
        """States the scales that were used, but that no update has shown."""
        used = [slot for slot in self._layers.delayed if slot in self._used]
        updated = {slot for each in self._entries for slot in each.slots}
        # The replay then expects the scale to move, and finds that it did not.
        self._add_state([slot for slot in used if slot not in updated])
        # FSDP2 casts a weight again for backward, after forward's update.
        recast = [s for s in used if s.operand == "weight" and s.layer.is_recast_in_backward]
        self._add_state(recast, idle=True)
