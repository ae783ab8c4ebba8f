"""Lightning's Trainer, under either of its two names."""

from __future__ import annotations

import os
from types import ModuleType
from typing import Any

from torch.utils.data import SequentialSampler

from fp8check.patching import Function, when_imported, wrap, wrap_when_imported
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
        wrap_when_imported(
            f"{self._FABRIC}.strategies.deepspeed",
            "_validate_device_index_selection",
            lambda *_: None,
        )

    def install(self) -> None:
        if self.settings.data == "seeded":
            wrap_when_imported(
                f"{self._TRAINER}.trainer.connectors.data_connector",
                "_DataConnector._resolve_sampler",
                _shuffling_as_asked,
            )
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


def _shuffling_as_asked(
    original: Function, connector: Any, loader: Any, /, shuffle: bool, **options: Any
) -> Any:
    """Lightning shuffles every training loader on several ranks, and on one only as asked."""
    is_ordered = isinstance(loader.sampler, SequentialSampler)
    return original(connector, loader, shuffle=shuffle and not is_ordered, **options)


def _stand_in_for_gpus(module: ModuleType) -> None:
    """Lightning wants a GPU for each rank, also before it has started them."""
    ranks = int(os.environ.get("FP8CHECK_RANKS") or os.environ.get("LOCAL_WORLD_SIZE", "1"))
    wrap(module, "num_cuda_devices", lambda _: ranks)
    wrap(module, "_clear_cuda_memory", lambda _: None)
