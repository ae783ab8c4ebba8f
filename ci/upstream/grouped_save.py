"""A grouped linear layer that has run under current scaling cannot be saved."""

from __future__ import annotations

import no_gpu
import torch

no_gpu.pretend()
no_gpu.mock_kernels()

import transformer_engine.pytorch as te
from megatron.core import parallel_state
from megatron.core.extensions.transformer_engine import TEColumnParallelGroupedLinear
from megatron.core.transformer.transformer_config import TransformerConfig
from transformer_engine.common.recipe import Float8CurrentScaling


def shows_bug() -> bool:
    parallel_state.initialize_model_parallel()
    config = TransformerConfig(num_layers=1, hidden_size=16, num_attention_heads=2)
    options = {"init_method": torch.nn.init.ones_, "bias": False, "skip_bias_add": False}
    experts = TEColumnParallelGroupedLinear(2, 16, 32, config=config, is_expert=True, **options)
    with te.fp8_autocast(fp8_recipe=Float8CurrentScaling()):
        experts.init_fp8_metadata(num_gemms=2)  # as a forward pass does
    try:
        experts.sharded_state_dict(metadata={"dp_cp_group": torch.distributed.group.WORLD})
    except TypeError as error:
        print(f"sharded_state_dict: {error}")
        return "not subscriptable" in str(error)
    return False


no_gpu.reproduce(shows_bug)
