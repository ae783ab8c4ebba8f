"""Under TP without SP, the gradient of MLA's rotary key comes from one rank's heads only."""

from __future__ import annotations

import no_gpu
import torch

no_gpu.pretend()
no_gpu.mock_kernels()

from megatron.core import parallel_state
from megatron.core.models.gpt.gpt_layer_specs import get_gpt_layer_local_spec
from megatron.core.transformer.spec_utils import build_module
from megatron.core.transformer.transformer_config import MLATransformerConfig


class Attention(torch.nn.Module):
    """In the place of Megatron's, which needs a CUDA generator."""

    def __init__(self, *_: object, **__: object) -> None:
        super().__init__()

    def forward(self, *arguments: torch.Tensor, **_: object) -> torch.Tensor:
        query, key, value = (each.permute(1, 2, 0, 3) for each in arguments[:3])
        heads = torch.nn.functional.scaled_dot_product_attention(query, key, value)
        return heads.permute(2, 0, 1, 3).flatten(2)


def output_and_gradient(tp: int) -> tuple[torch.Tensor, torch.Tensor]:
    parallel_state.destroy_model_parallel()
    parallel_state.initialize_model_parallel(tp)
    sizes = ("q_lora_rank", "kv_lora_rank", "qk_head_dim", "qk_pos_emb_head_dim", "v_head_dim")
    config = MLATransformerConfig(
        num_layers=1,
        hidden_size=16,
        num_attention_heads=2,
        tensor_model_parallel_size=tp,
        rope_type="rope",
        init_method_std=0.3,
        use_cpu_initialization=True,  # the same weights in every layout
        **dict.fromkeys(sizes, 8),
    )
    spec = get_gpt_layer_local_spec(multi_latent_attention=True).submodules.self_attention
    spec.submodules.core_attention = Attention
    torch.manual_seed(1)
    hidden = torch.randn(8, 1, 16, requires_grad=True)
    output = build_module(spec, config=config, layer_number=1)(hidden, None)[0]
    return output.detach(), torch.autograd.grad(output.square().sum(), hidden)[0]


def shows_bug() -> bool:
    pairs = zip(output_and_gradient(1), output_and_gradient(2), strict=True)
    output, gradient = (float((split - whole).norm() / whole.norm()) for whole, split in pairs)
    print(f"tp=2 against tp=1: the output is off by {output:.0e}, its gradient by {gradient:.0e}")
    return output < 1e-4 < gradient


no_gpu.reproduce(shows_bug, ranks=2)
