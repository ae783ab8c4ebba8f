"""Counts features inside the libraries' own functions, so that a flag alone proves nothing."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType

from fp8check.patching import Arguments, defines, observe, when_imported
from fp8check.probe.session import Probe


@dataclass(frozen=True)
class _Site:
    """Each call of `function` counts for the features that `features` maps to true."""

    module: str
    function: str
    features: Callable[[Arguments], dict[str, object]]


def _redistribution(call: Arguments) -> dict[str, object]:
    moves = list(zip(call["self"].placements, call["placements"] or (), strict=False))
    reduces = [new for old, new in moves if old.is_partial() and not new.is_partial()]
    return {"tp": reduces, "sp": any(new.is_shard() for new in reduces)}


def _fsdp_reduction(call: Arguments) -> dict[str, object]:
    groups = (call["reduce_scatter_group"], call["all_reduce_group"])
    return {"fsdp": True, "dp": any(group is not None and group.size() > 1 for group in groups)}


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


def _always(feature: str) -> Callable[[Arguments], dict[str, object]]:
    return lambda _: {feature: True}


def _across_group(*features: str) -> Callable[[Arguments], dict[str, object]]:
    return lambda call: dict.fromkeys(features, call["group"].size() > 1)


_FSDP = "torch.distributed.fsdp._fully_shard._fsdp_collectives"
_BUFFER = "megatron.core.distributed.param_and_grad_buffer"
_MAPPINGS = "megatron.core.tensor_parallel.mappings"
_SCHEDULES = "megatron.core.pipeline_parallel.schedules"

_SITES = (
    _Site(
        "torch.nn.parallel.distributed",
        "DistributedDataParallel._post_forward",
        lambda call: {"dp": call["self"].process_group.size() > 1},
    ),
    _Site("torch.distributed.tensor._api", "DTensor.redistribute", _redistribution),
    _Site("torch.distributed.pipelining.schedules", "_batch_p2p", _always("pp")),
    _Site(_FSDP, "foreach_reduce", _fsdp_reduction),
    _Site(
        "torchao.float8.fsdp_utils",
        "WeightWithDynamicFloat8CastTensor.fsdp_post_all_gather",
        _always("fp8_param_gather"),
    ),
    _Site(_BUFFER, "_ParamAndGradBucketGroup.start_grad_sync", _gradient_sync),
    _Site(_BUFFER, "_ParamAndGradBucketGroup.start_param_sync", _parameter_sync),
    _Site(_MAPPINGS, "_reduce", _across_group("tp")),
    _Site(_MAPPINGS, "_reduce_scatter_along_first_dim", _across_group("tp", "sp")),
    _Site(
        "megatron.core.pipeline_parallel.p2p_communication",
        "P2PCommunicator._communicate",
        lambda call: {"pp": True, "overlap.p2p": not call["wait_on_reqs"]},
    ),
    _Site(_SCHEDULES, "forward_backward_pipelining_with_interleaving", _always("vpp")),
    _Site(
        "megatron.core.tensor_parallel.random", "CheckpointFunction.backward", _always("recompute")
    ),
)


def install(probe: Probe) -> None:
    for site in _SITES:
        when_imported(site.module, functools.partial(_watch, probe, site))


def _watch(probe: Probe, site: _Site, module: ModuleType) -> None:
    def count(call: Arguments) -> None:
        for feature, happened in site.features(call).items():
            if happened:
                probe.count(feature)

    if defines(module, site.function):
        observe(module, site.function, count)
    else:  # only a case that asks for the feature fails, and this tells it why
        probe.note(f"the probe counts features in {site.module}.{site.function}, which is missing")
