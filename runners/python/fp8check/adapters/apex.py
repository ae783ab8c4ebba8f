"""Apex, whose fused kernels bypass PyTorch's operators."""

from __future__ import annotations

from fp8check.probe.adapter import Adapter
from fp8check.probe.source import Source


class Apex(Adapter):
    def adopt(self, source: Source) -> None:
        if self.settings.exact:
            source.refuse_kernels("apex", "Apex")
