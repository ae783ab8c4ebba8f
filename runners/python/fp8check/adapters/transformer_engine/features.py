"""Counts TransformerEngine's features in the functions that do the work."""

from __future__ import annotations

import functools
from types import ModuleType

from fp8check.adapters.transformer_engine.layers import Layers
from fp8check.patching import Arguments, defines, when_imported
from fp8check.probe.features import Features, Site, always, count_at
from fp8check.probe.session import Probe

_PACKAGE = "transformer_engine.pytorch"


def install(probe: Probe, layers: Layers) -> None:
    def across_tp(*features: str) -> Features:
        # Context parallelism uses the same functions, with another group.
        return lambda call: dict.fromkeys(features, call["tp_group"] in layers.tp_groups)

    def recomputed(call: Arguments) -> dict[str, object]:
        return {"recompute": call["self"].recompute_phase}

    def offloaded(call: Arguments) -> dict[str, object]:
        return {"offload.activations": call["self"].fwd_gpu_tensor_group.tensor_list}

    distributed = f"{_PACKAGE}.distributed"
    count_at(
        probe,
        (
            Site(distributed, "allreduce", across_tp("tp")),
            Site(distributed, "reduce_scatter_along_first_dim", across_tp("tp", "sp")),
            Site(distributed, "activation_recompute_forward.__enter__", recomputed),
            Site(
                f"{_PACKAGE}.attention.dot_product_attention.context_parallel",
                "attn_forward_func_with_cp",
                always("cp"),
            ),
            Site(
                "transformer_engine.debug.pytorch.debug_quantization",
                "DebugQuantizer._call_inspect_tensor_api",
                always("inspect"),
            ),
        ),
    )
    gathered, copied = always("fp8_param_gather"), always("offload.activations")
    for module, function, features in (  # no version has them all
        ("tensor.utils", "cast_master_weights_to_fp8", gathered),
        ("tensor.utils", "quantize_master_weights", gathered),
        ("tensor.float8_tensor", "Float8Tensor.fsdp_post_all_gather", gathered),
        ("tensor.float8_blockwise_tensor", "Float8BlockwiseQTensor.fsdp_post_all_gather", gathered),
        ("tensor.mxfp8_tensor", "MXFP8Tensor.fsdp_post_all_gather", gathered),
        ("tensor.nvfp4_tensor", "NVFP4Tensor.fsdp_post_all_gather", gathered),
        ("cpu_offload", "OffloadableLayerState.start_offload", offloaded),
        ("cpu_offload", "SynchronizedGroupOffloadHandler.offload", copied),
        ("cpu_offload_v1", "SynchronizedGroupOffloadHandler.offload", copied),
        ("module.layernorm_mlp", "_layernorm_mlp_recompute", _mlp_recomputed),
    ):
        site = Site(f"{_PACKAGE}.{module}", function, features)
        when_imported(site.module, functools.partial(_count_if_defined, probe, site))


def _mlp_recomputed(call: Arguments) -> dict[str, object]:
    return {"recompute": call["bwd_args"].checkpoint}


def _count_if_defined(probe: Probe, site: Site, module: ModuleType) -> None:
    if defines(module, site.function):
        count_at(probe, [site])
