"""The gradient norm takes a grouped expert's weight from the first TP rank alone."""

from __future__ import annotations

import no_gpu
import torch

no_gpu.pretend()
no_gpu.mock_kernels()

from megatron.core import parallel_state, tensor_parallel
from megatron.core.extensions.transformer_engine import TEColumnParallelGroupedLinear
from megatron.core.transformer.transformer_config import TransformerConfig


def shows_bug() -> bool:
    parallel_state.initialize_model_parallel(2)
    config = TransformerConfig(
        num_layers=1, hidden_size=16, num_attention_heads=2, tensor_model_parallel_size=2
    )
    options = {"init_method": torch.nn.init.ones_, "bias": False, "skip_bias_add": False}
    experts = TEColumnParallelGroupedLinear(2, 16, 32, config=config, is_expert=True, **options)
    is_counted = tensor_parallel.param_is_not_tensor_parallel_duplicate(experts.weight0)
    print(f"this rank has {len(experts.weight0)} of 32 rows; the norm counts them: {is_counted}")
    return not is_counted


no_gpu.reproduce(shows_bug, ranks=2)
