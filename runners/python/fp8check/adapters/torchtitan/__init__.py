"""torchtitan. PyTorch's adapter follows its loop, and torchao's its float8 layers."""

from __future__ import annotations

from fp8check.adapters.torchtitan import cpu
from fp8check.adapters.torchtitan.data import Shares
from fp8check.probe.adapter import Adapter
from fp8check.probe.features import Site, always, count_at

_EXPERTS = "torchtitan.distributed.expert_parallel"
_CHECKPOINTS = "torchtitan.components.checkpoint"

_SITES = (
    Site(_EXPERTS, "ExpertParallel._token_dispatch", always("ep")),
    Site(_EXPERTS, "ExpertTensorParallel._token_dispatch", always("etp")),
    Site("torchtitan.models.moe.moe", "GroupedExperts.forward", always("experts")),
    Site(_CHECKPOINTS, "CheckpointManager.dcp_save", always("checkpoint.save")),
    Site(_CHECKPOINTS, "CheckpointManager.dcp_load", always("checkpoint.load")),
)


class Torchtitan(Adapter):
    def prepare(self) -> None:
        cpu.install_where_needed()

    def install(self) -> None:
        if self.settings.data == "seeded":
            Shares().install()
        count_at(self.probe, _SITES)
