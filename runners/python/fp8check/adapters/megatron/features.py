"""Where Megatron does the work of each feature."""

from __future__ import annotations

from fp8check.patching import Arguments
from fp8check.probe.features import Features, Site, always


def _gradient_sync(call: Arguments) -> dict[str, object]:
    buckets = call["self"]
    sharded = buckets.ddp_config.use_distributed_optimizer
    group = (
        buckets.intra_distributed_optimizer_instance_group
        if sharded
        else buckets.data_parallel_group
    )
    overlapped = buckets.ddp_config.overlap_grad_reduce
    return {"dp": group.size() > 1, "dist_opt": sharded, "overlap.grad": overlapped}


def _parameter_sync(call: Arguments) -> dict[str, object]:
    config = call["self"].ddp_config
    return {
        "overlap.param": config.overlap_param_gather and not call["force_sync"],
        "fp8_param_gather": config.fp8_param_gather,
    }


def _across_group(*features: str) -> Features:
    return lambda call: dict.fromkeys(features, call["group"].size() > 1)


_BUFFER = "megatron.core.distributed.param_and_grad_buffer"
_MAPPINGS = "megatron.core.tensor_parallel.mappings"
_SCHEDULES = "megatron.core.pipeline_parallel.schedules"

SITES = (
    Site(_BUFFER, "_ParamAndGradBucketGroup.start_grad_sync", _gradient_sync),
    Site(_BUFFER, "_ParamAndGradBucketGroup.start_param_sync", _parameter_sync),
    Site(_MAPPINGS, "_reduce", _across_group("tp")),
    Site(_MAPPINGS, "_reduce_scatter_along_first_dim", _across_group("tp", "sp")),
    Site(
        "megatron.core.pipeline_parallel.p2p_communication",
        "P2PCommunicator._communicate",
        lambda call: {"pp": True, "overlap.p2p": not call["wait_on_reqs"]},
    ),
    Site(_SCHEDULES, "forward_backward_pipelining_with_interleaving", always("vpp")),
    Site(
        "megatron.core.tensor_parallel.random", "CheckpointFunction.backward", always("recompute")
    ),
)
