"""Transformers' Trainer, which trains through Accelerate."""

from __future__ import annotations

from fp8check.probe.adapter import Adapter
from fp8check.probe.features import Site, count_at

_SITES = (
    Site(
        "transformers.trainer",
        "Trainer._load_optimizer_and_scheduler",
        lambda call: {"checkpoint.load": call["checkpoint"]},  # Transformers 4 also passes None
    ),
)


class Transformers(Adapter):
    def install(self) -> None:
        count_at(self.probe, _SITES)
