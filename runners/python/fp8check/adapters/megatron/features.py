"""Where Megatron does the work of each feature. TransformerEngine's adapter counts its own."""

from __future__ import annotations

from typing import Any

import torch
import torch.distributed as dist

from fp8check.adapters.megatron.loop import SCHEDULES
from fp8check.adapters.megatron.source import is_quantized
from fp8check.patching import Arguments, Function, wrap_when_imported
from fp8check.probe.features import Features, Site, always, count_at
from fp8check.probe.session import Probe

_BUFFER = "megatron.core.distributed.param_and_grad_buffer"
_CHECKPOINT = "megatron.core.dist_checkpointing.serialization"
_DISPATCHERS = "megatron.core.transformer.moe.token_dispatcher"
_FSDP = "megatron.core.distributed.fsdp.src.megatron_fsdp.param_and_grad_buffer"
_MAPPINGS = "megatron.core.tensor_parallel.mappings"
_RANDOM = "megatron.core.tensor_parallel.random"
_TRANSFORMER = "megatron.core.transformer"


def install(probe: Probe) -> None:
    count_at(probe, _SITES)
    _Buckets(probe).install()


class _Buckets:
    """Communication overlaps when it is started ahead of the call that waits for it."""

    def __init__(self, probe: Probe) -> None:
        self._probe = probe
        self._is_finishing = False

    def install(self) -> None:
        for method, wrapper in (
            ("finish_grad_sync", self._finishing_reduction),
            ("start_grad_sync", self._starting_reduction),
            ("start_param_sync", self._starting_gather),
        ):
            wrap_when_imported(_BUFFER, f"_ParamAndGradBucketGroup.{method}", wrapper)

    def _finishing_reduction(self, original: Function, /, *args: Any, **kwargs: Any) -> None:
        self._is_finishing = True
        try:
            original(*args, **kwargs)
        finally:
            self._is_finishing = False

    def _starting_reduction(
        self, original: Function, buckets: Any, /, *args: Any, **kwargs: Any
    ) -> None:
        original(buckets, *args, **kwargs)
        # Several instances of the distributed optimizer reduce on a stream, and keep no handle.
        is_pending = buckets.grad_reduce_handle or getattr(buckets, "communication_stream", None)
        if is_pending and not self._is_finishing:
            self._probe.count("overlap.grad")
        groups = [group for group in vars(buckets).values() if isinstance(group, dist.ProcessGroup)]
        if any(map(_spans_data_parallel_ranks, groups)):
            self._probe.count("dp")

    def _starting_gather(
        self, original: Function, buckets: Any, /, *args: Any, **kwargs: Any
    ) -> None:
        original(buckets, *args, **kwargs)
        if buckets.param_gather_handle is not None:
            self._probe.count("overlap.param")
        if any(map(is_quantized, buckets.params)):
            self._probe.count("fp8_param_gather")


def _spans_data_parallel_ranks(group: dist.ProcessGroup) -> bool:
    """Gradients are also reduced over the context-parallel ranks."""
    from megatron.core import parallel_state

    ranks = set(dist.get_process_group_ranks(group))
    if parallel_state.is_initialized():
        ranks &= set(dist.get_process_group_ranks(parallel_state.get_data_parallel_group()))
    return len(ranks) > 1


def _tensor_parallel(*features: str) -> Features:
    """The experts' dispatcher and the router use the same functions, over groups of their own."""

    def count(call: Arguments) -> dict[str, bool]:
        from megatron.core import parallel_state

        experts = parallel_state.get_expert_tensor_and_model_parallel_group(check_initialized=False)
        tokens = parallel_state.get_tensor_and_context_parallel_group(check_initialized=False)
        group = call["group"]
        return dict.fromkeys(features, group.size() > 1 and group not in (experts, tokens))

    return count


def _dispatch(call: Arguments) -> dict[str, object]:
    return {"ep": call["self"].ep_group.size() > 1}


def _fragment_update(call: Arguments) -> dict[str, object]:
    optimizer = call["self"]
    inner = optimizer.optimizer
    narrow_state = getattr(inner, "exp_avg_dtype", torch.float32).itemsize < 4
    return {
        "dist_opt": hasattr(optimizer, "gbuf_ranges"),
        "precision_aware": getattr(inner, "master_weights", False) or narrow_state,
        "offload.optimizer": getattr(inner, "cpu_optimizers", ()),
    }


def _fsdp_reduction(call: Arguments) -> dict[str, object]:
    fragments = [call["self"].get_fsdp_buffer(bucket) for bucket in call["bucket_group"]]
    groups = [fragment.data_parallel_group for fragment in fragments]
    return {"fsdp": True, "dp": any(map(_spans_data_parallel_ranks, groups))}


_SITES = (
    Site(_MAPPINGS, "_reduce", _tensor_parallel("tp")),
    Site(_MAPPINGS, "_reduce_scatter_along_first_dim", _tensor_parallel("tp", "sp")),
    Site(
        "megatron.core.pipeline_parallel.p2p_communication",
        "P2PCommunicator._communicate",
        lambda call: {"pp": True, "overlap.p2p": not call["wait_on_reqs"]},
    ),
    Site(SCHEDULES, "forward_backward_pipelining_with_interleaving", always("vpp")),
    Site(_DISPATCHERS, "MoEAllGatherTokenDispatcher.token_dispatch", _dispatch),
    Site(_DISPATCHERS, "MoEAlltoAllTokenDispatcher.token_dispatch", _dispatch),
    Site(_DISPATCHERS, "MoEFlexTokenDispatcher.token_dispatch", _dispatch),
    Site(
        "megatron.core.pipeline_parallel.combined_1f1b",
        "combined_forward_backward_step",
        lambda call: {"overlap.ep": None not in (call["f_model"], call["b_model"])},
    ),
    Site(f"{_TRANSFORMER}.moe.experts", "TEGroupedMLP.forward", always("grouped_gemm")),
    Site(f"{_TRANSFORMER}.multi_latent_attention", "MultiLatentAttention.forward", always("mla")),
    Site(
        f"{_TRANSFORMER}.multi_token_prediction",
        "MultiTokenPredictionLayer._concat_embeddings",
        always("mtp"),
    ),
    Site(_RANDOM, "CheckpointFunction.backward", always("recompute")),
    Site(
        _RANDOM,
        "CheckpointWithoutOutput.discard_output_and_register_recompute",
        always("recompute"),
    ),
    Site(
        "megatron.core.optimizer.distrib_optimizer",
        "DistributedOptimizer.step_with_ready_grads",
        _fragment_update,
    ),
    Site(
        "megatron.core.optimizer.optimizer",
        "MixedPrecisionOptimizer._unscale_main_grads_and_check_for_nan",
        always("loss_scale"),
    ),
    Site(_FSDP, "GradReducePipeline._bucket_group_gradient_reduce", _fsdp_reduction),
    Site(_CHECKPOINT, "save", always("checkpoint.save")),
    Site(_CHECKPOINT, "load", always("checkpoint.load")),
    # Megatron-LM writes the format `torch` itself.
    Site("megatron.training.checkpointing", "save_checkpoint", always("checkpoint.save")),
    Site("megatron.training.checkpointing", "read_metadata", always("checkpoint.load")),
    # Megatron-FSDP's checkpoints are PyTorch's.
    Site("torch.distributed.checkpoint.state_dict_saver", "save", always("checkpoint.save")),
    # `load` also takes an order of arguments that its signature lacks, which Megatron 0.19 uses.
    Site(
        "torch.distributed.checkpoint.state_dict_loader",
        "_load_state_dict",
        always("checkpoint.load"),
    ),
)
