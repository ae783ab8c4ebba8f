"""The gradient norm counts a duplicated weight, such as MLA's down projection, on every TP rank."""

from __future__ import annotations

import no_gpu
import torch

no_gpu.pretend()
no_gpu.mock_kernels()

from megatron.core import parallel_state, tensor_parallel
from megatron.core.extensions.transformer_engine import TELinear
from megatron.core.transformer.transformer_config import TransformerConfig


def shows_bug() -> bool:
    parallel_state.initialize_model_parallel(2)
    config = TransformerConfig(
        num_layers=1, hidden_size=16, num_attention_heads=2, tensor_model_parallel_size=2
    )
    options = dict.fromkeys(("bias", "skip_bias_add", "skip_weight_param_allocation"), False)
    down = TELinear(
        16,
        32,
        parallel_mode="duplicated",
        config=config,
        init_method=torch.nn.init.ones_,
        **options,
    )
    is_counted = tensor_parallel.param_is_not_tensor_parallel_duplicate(down.weight)
    print(f"this rank has {len(down.weight)} of 32 rows; the norm counts them: {is_counted}")
    return bool(is_counted) and torch.distributed.get_rank() > 0


no_gpu.reproduce(shows_bug, ranks=2)
