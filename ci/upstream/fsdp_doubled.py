"""Megatron-FSDP doubles the gradients of a group of one rank, as the experts have if ep is dp."""

from __future__ import annotations

import no_gpu
import torch

no_gpu.pretend()
no_gpu.hide_transformer_engine()

from megatron.core import parallel_state
from megatron.core.distributed import DistributedDataParallelConfig
from megatron.core.distributed.fsdp.mcore_fsdp_adapter import FullyShardedDataParallel
from megatron.core.transformer.transformer_config import TransformerConfig


def shows_bug() -> bool:
    parallel_state.initialize_model_parallel()
    config = TransformerConfig(num_layers=1, hidden_size=16, num_attention_heads=2)
    sharding = DistributedDataParallelConfig(
        use_megatron_fsdp=True,
        use_distributed_optimizer=True,
        gradient_reduce_div_fusion=False,  # Gloo has no premultiplied sum
        data_parallel_sharding_strategy="optim_grads_params",
    )
    layers = torch.nn.Sequential(torch.nn.Linear(16, 16, bias=False))
    model = FullyShardedDataParallel(
        config, sharding, layers, [torch.nn.Linear], device=torch.device("cpu")
    )
    model(torch.ones(1, 16)).sum().backward()
    model.finish_grad_sync()
    (weight,) = model.parameters()
    found = weight.grad.to_local().mean().item()
    print(f"each element's gradient is {found}, and should be 1")
    return bool(found == 2)


no_gpu.reproduce(shows_bug)
