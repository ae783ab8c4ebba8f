"""DeepSpeed, whose engine moves the weights into flat buffers that the probe cannot place."""

from __future__ import annotations

from types import ModuleType

from fp8check.patching import Arguments, observe, when_imported
from fp8check.probe.adapter import Adapter
from fp8check.probe.source import Source


class DeepSpeed(Adapter):
    def install(self) -> None:
        def patch(package: ModuleType) -> None:
            observe(package, "DeepSpeedEngine.__init__", self._refuse)
            observe(package, "zero.Init.__init__", self._refuse)

        when_imported("deepspeed", patch)

    def adopt(self, source: Source) -> None:
        if self.settings.exact:
            source.refuse_kernels("deepspeed", "DeepSpeed")

    def _refuse(self, _: Arguments) -> None:
        self.probe.refuse(
            "the probe cannot follow DeepSpeed's engine: remove `probe`, and read the trainer's "
            "log with `metrics:` instead"
        )
