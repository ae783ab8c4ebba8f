"""Lightning's Trainer, under either of its two names."""

from __future__ import annotations

import os
from types import ModuleType

from fp8check.patching import when_imported, wrap, wrap_when_imported
from fp8check.probe.adapter import Adapter
from fp8check.probe.features import Site, always, count_at


class Lightning(Adapter):
    _TRAINER, _FABRIC = "lightning.pytorch", "lightning.fabric"

    def prepare(self) -> None:
        if not self.settings.cpu_for_cuda:
            return
        when_imported(f"{self._FABRIC}.accelerators.cuda", _stand_in_for_gpus)
        for package in (self._TRAINER, self._FABRIC):
            wrap_when_imported(
                f"{package}.accelerators.cuda", "CUDAAccelerator.setup_device", lambda *_: None
            )

    def install(self) -> None:
        sites = (
            Site(
                f"{self._TRAINER}.loops.training_epoch_loop",
                "_TrainingEpochLoop.on_advance_end",
                lambda call: {"accumulation": call["self"]._should_accumulate()},
            ),
            Site(
                f"{self._TRAINER}.trainer.connectors.checkpoint_connector",
                "_CheckpointConnector.restore_optimizers_and_schedulers",
                always("checkpoint.load"),
            ),
        )
        count_at(self.probe, sites)


class PyTorchLightning(Lightning):
    _TRAINER, _FABRIC = "pytorch_lightning", "lightning_fabric"


def _stand_in_for_gpus(module: ModuleType) -> None:
    """Lightning wants a GPU for each rank, also before it has started them."""
    ranks = int(os.environ.get("FP8CHECK_RANKS") or os.environ.get("LOCAL_WORLD_SIZE", 1))
    wrap(module, "num_cuda_devices", lambda _: ranks)
    wrap(module, "_clear_cuda_memory", lambda _: None)
