"""A case's keys, as megatron-core's configs. runners/megatron-lm.yaml gives the same as flags."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

import torch
from megatron.core.distributed import DistributedDataParallelConfig, finalize_model_grads
from megatron.core.optimizer import OptimizerConfig
from megatron.core.transformer.transformer_config import MLATransformerConfig, TransformerConfig

_RECIPES = {"delayed": "delayed", "current": "tensorwise", "block": "blockwise", "mxfp8": "mxfp8"}


def uses_te(case: SimpleNamespace) -> bool:
    return bool(case.te != "off" or case.fp8 != "off")


def is_gated(case: SimpleNamespace) -> bool:
    return bool(case.swiglu or case.activation == "swiglu")


def overlaps(case: SimpleNamespace, kind: str) -> bool:
    applies = {
        "grad": True,
        "param": case.dist_opt,
        "p2p": case.vpp > 1,
        "tp": case.sp and case.tp > 1 and case.fp8 not in ("block", "nvfp4"),
    }[kind]
    return bool(applies) and _has(case.overlap, kind)


def model_config(case: SimpleNamespace) -> Any:
    gated = is_gated(case)
    config = MLATransformerConfig if case.mla else TransformerConfig
    return config(
        num_layers=case.layers,
        hidden_size=case.hidden,
        num_attention_heads=case.heads,
        num_query_groups=case.kv_heads or None,
        ffn_hidden_size=case.ffn or 4 * case.hidden,
        normalization={"layernorm": "LayerNorm", "rmsnorm": "RMSNorm"}[case.norm],
        gated_linear_unit=gated,
        activation_func=torch.nn.functional.silu if gated else torch.nn.functional.gelu,
        add_bias_linear=case.bias,
        qk_layernorm=case.qk_norm,
        mtp_num_layers=case.mtp or None,
        calculate_per_token_loss=case.per_token_loss,
        cuda_graph_impl="none" if case.cuda_graphs == "off" else case.cuda_graphs,
        use_te_rng_tracker=case.cuda_graphs != "off",
        hidden_dropout=0.0,
        attention_dropout=0.0,
        pipeline_dtype=_precision(case)["params_dtype"],
        finalize_model_grads_func=finalize_model_grads,
        **_precision(case),
        **_layout(case),
        **_latent_attention(case),
        **_experts(case),
        **_quantization(case),
        **_memory(case),
    )


def buffer_config(case: SimpleNamespace) -> Any:
    of_later_releases = {
        "megatron_fsdp_main_grads_dtype": torch.float32,
        "megatron_fsdp_use_decoupled_grad": _is_precision_aware(case),
    }
    known = DistributedDataParallelConfig.__dataclass_fields__
    return DistributedDataParallelConfig(
        grad_reduce_in_fp32=True,
        use_distributed_optimizer=case.dist_opt,
        overlap_grad_reduce=overlaps(case, "grad"),
        overlap_param_gather=overlaps(case, "param"),
        bucket_size=case.bucket_size,
        fp8_param_gather=case.fp8_param_gather,
        reuse_grad_buf_for_mxfp8_param_ag=gathers_through_gradients(case),
        use_megatron_fsdp=case.fsdp,
        data_parallel_sharding_strategy="optim_grads_params" if case.fsdp else "no_shard",
        **{name: value for name, value in of_later_releases.items() if name in known},
    )


def optimizer_config(case: SimpleNamespace) -> Any:
    moments = {"fp32": torch.float32, "bf16": torch.bfloat16}[case.adam_dtype]
    return OptimizerConfig(
        lr=case.lr,
        weight_decay=case.weight_decay,
        clip_grad=case.clip,
        loss_scale=case.backward_scale if case.backward_scale > 1 else None,
        initial_loss_scale=case.loss_scale,
        hysteresis=1,
        use_distributed_optimizer=case.dist_opt,
        overlap_param_gather=overlaps(case, "param"),
        fp8_recipe=_RECIPES.get(case.fp8),
        reuse_grad_buf_for_mxfp8_param_ag=gathers_through_gradients(case),
        use_precision_aware_optimizer=_is_precision_aware(case),
        exp_avg_dtype=moments,
        exp_avg_sq_dtype=moments,
        optimizer_cpu_offload=_has(case.offload, "optimizer"),
        optimizer_offload_fraction=0.5,
        **_precision(case),
    )


def gathers_through_gradients(case: SimpleNamespace) -> bool:
    """Megatron gathers MXFP8 parameters in high precision, in the gradients' buffer."""
    return bool(case.fp8_param_gather and case.fp8 == "mxfp8" and not case.fsdp)


def _is_precision_aware(case: SimpleNamespace) -> bool:
    return bool(case.precision_aware) or _has(case.offload, "optimizer")


def _has(flags: str, flag: str) -> bool:
    return flags == "on" or flag in flags.split("+")


def _precision(case: SimpleNamespace) -> dict[str, object]:
    dtype = torch.float16 if case.fp16 else torch.bfloat16
    return {"fp16": case.fp16, "bf16": not case.fp16, "params_dtype": dtype}


def _layout(case: SimpleNamespace) -> dict[str, object]:
    return {
        "tensor_model_parallel_size": case.tp,
        "pipeline_model_parallel_size": case.pp,
        "virtual_pipeline_model_parallel_size": case.vpp if case.vpp > 1 else None,
        "context_parallel_size": case.cp,
        "cp_comm_type": case.cp_comm,
        "sequence_parallel": case.sp and case.tp > 1,
        "tp_comm_overlap": overlaps(case, "tp"),
        "overlap_p2p_comm": overlaps(case, "p2p"),
        "batch_p2p_comm": not overlaps(case, "p2p"),
    }


def _latent_attention(case: SimpleNamespace) -> dict[str, object]:
    if not case.mla:
        return {}
    head = case.hidden // case.heads
    return {
        "q_lora_rank": case.hidden,
        "kv_lora_rank": case.hidden,
        "qk_head_dim": head,
        "qk_pos_emb_head_dim": head,
        "v_head_dim": 2 * head,
        "rope_type": "rope",
    }


def _experts(case: SimpleNamespace) -> dict[str, object]:
    if not case.experts:
        return {}
    return {
        "num_moe_experts": case.experts,
        "moe_ffn_hidden_size": case.ffn or 4 * case.hidden,
        "moe_router_topk": case.topk,
        "expert_model_parallel_size": case.ep,
        "moe_token_dispatcher_type": "alltoall",
        "moe_router_dtype": "fp32",
        "moe_router_load_balancing_type": "seq_aux_loss",  # the others depend on the layout
        "moe_aux_loss_coeff": case.aux_loss,
        "moe_grouped_gemm": case.grouped_gemm,
        "moe_router_enable_expert_bias": case.expert_bias,
        "moe_router_score_function": "sigmoid" if case.expert_bias else "softmax",
        "overlap_moe_expert_parallel_comm": case.ep_overlap,
    }


def _quantization(case: SimpleNamespace) -> dict[str, object]:
    if case.fp8 == "off":
        return {}
    ends = {
        "first_last_layers_bf16": case.bf16_first_layers + case.bf16_last_layers > 0,
        "num_layers_at_start_in_bf16": case.bf16_first_layers,
        "num_layers_at_end_in_bf16": case.bf16_last_layers,
    }
    if case.fp8 == "nvfp4":
        return {"fp4": "e2m1", "fp4_recipe": "nvfp4", **ends}
    usual_format = "hybrid" if case.fp8 in ("delayed", "current") else "e4m3"
    return {
        "fp8": usual_format if case.fp8_format == "auto" else case.fp8_format,
        "fp8_recipe": _RECIPES[case.fp8],
        "fp8_margin": case.fp8_margin,
        "fp8_amax_history_len": case.fp8_history,
        "fp8_amax_compute_algo": case.fp8_algorithm,
        "fp8_param": case.fp8_param_gather,
        **ends,
    }


def _memory(case: SimpleNamespace) -> dict[str, object]:
    if _has(case.offload, "activations"):
        return {"cpu_offloading": True, "cpu_offloading_num_layers": case.layers - 1}
    if case.recompute in ("full", "on"):
        return {
            "recompute_granularity": "full",
            "recompute_method": "uniform",
            "recompute_num_layers": 1,
        }
    return {"recompute_granularity": "selective"} if case.recompute == "selective" else {}
