"""With a per-token loss, the router's gradient from its auxiliary loss depends on micro_batch."""

from __future__ import annotations

import no_gpu
import torch

no_gpu.pretend()
no_gpu.hide_transformer_engine()

from megatron.core import parallel_state
from megatron.core.transformer.moe import moe_utils
from megatron.core.transformer.moe.router import TopKRouter
from megatron.core.transformer.transformer_config import TransformerConfig

moe_utils.te_general_gemm = None  # without TransformerEngine, 0.16 leaves it undefined


def router_gradient(microbatches: list[torch.Tensor], tp: int = 1) -> float:
    """Its norm, as summed over the microbatches and over the sequence-parallel ranks."""
    config = TransformerConfig(
        num_layers=1,
        hidden_size=8,
        num_attention_heads=2,
        num_moe_experts=4,
        add_bias_linear=False,
        moe_router_load_balancing_type="seq_aux_loss",
        moe_aux_loss_coeff=1.0,
        calculate_per_token_loss=True,
    )
    parallel_state.destroy_model_parallel()
    parallel_state.initialize_model_parallel(tp)
    torch.manual_seed(1)
    router = TopKRouter(config, moe_utils.get_default_pg_collection())
    router.set_layer_number(1)
    for hidden in microbatches:
        own = hidden.chunk(tp)[parallel_state.get_tensor_model_parallel_rank()]
        (router(own.contiguous())[0].sum() * 0).backward()
    torch.distributed.all_reduce(
        router.weight.grad, group=parallel_state.get_tensor_model_parallel_group()
    )
    return float(router.weight.grad.norm())


def shows_bug() -> bool:
    hidden = torch.randn(16, 4, 8)
    apart, together = router_gradient(list(hidden.split(1, dim=1))), router_gradient([hidden])
    print(f"four microbatches of one sample: {apart:.4f}; one of four: {together:.4f}")
    return abs(apart / together - 1) > 0.01


if __name__ == "__main__":
    no_gpu.reproduce(shows_bug)
