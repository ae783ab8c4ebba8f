"""Where DeepSpeed does the work of each feature."""

from __future__ import annotations

from collections.abc import Mapping

import torch.distributed as dist

from fp8check.adapters.deepspeed.loop import ENGINE, positional
from fp8check.patching import Arguments
from fp8check.probe.features import Site, always

_STAGE_2 = "deepspeed.runtime.zero.stage_1_and_2"
_STAGE_3 = "deepspeed.runtime.zero.stage3"


def _reduction(call: Arguments) -> Mapping[str, object]:
    group = getattr(positional(call)[0], "dp_process_group", None)
    return {"dp": dist.get_world_size(group) > 1}


def _partitioned_step(call: Arguments) -> Mapping[str, object]:
    own = vars(positional(call)[0])
    return {
        "zero.optimizer": True,
        "offload": own.get("cpu_offload") or own.get("offload_optimizer"),
    }


def _backward(call: Arguments) -> Mapping[str, object]:
    return {"accumulation": not positional(call)[0].is_gradient_accumulation_boundary()}


SITES = (
    Site(ENGINE, "DeepSpeedEngine.allreduce_bucket", _reduction),
    Site(ENGINE, "DeepSpeedEngine.allreduce_gradients", _backward),
    Site(ENGINE, "DeepSpeedEngine._load_checkpoint", always("checkpoint.load")),
    Site("deepspeed.runtime.bf16_optimizer", "BF16_Optimizer.step", _partitioned_step),
    Site(_STAGE_2, "DeepSpeedZeroOptimizer.average_tensor", _reduction),
    Site(_STAGE_2, "DeepSpeedZeroOptimizer.allreduce_bucket", _reduction),
    Site(_STAGE_2, "DeepSpeedZeroOptimizer._optimizer_step", _partitioned_step),
    Site(
        _STAGE_2,
        "DeepSpeedZeroOptimizer.reduce_ipg_grads",
        lambda call: {"zero.gradients": positional(call)[0].partition_gradients},
    ),
    Site(
        _STAGE_3,
        "DeepSpeedZeroOptimizer_Stage3.partition_grads",
        lambda call: {"zero.gradients": True, **_reduction(call)},
    ),
    Site(_STAGE_3, "DeepSpeedZeroOptimizer_Stage3._prepare_sub_group", _partitioned_step),
    Site(
        "deepspeed.runtime.zero.partitioned_param_coordinator",
        "PartitionedParameterCoordinator.fetch_sub_module",
        always("zero.parameters"),
    ),
)
