"""Under Megatron-FSDP and fp16, a rank with no part of some weight cannot unscale its gradients."""

from __future__ import annotations

import no_gpu
import torch

no_gpu.pretend()
no_gpu.hide_transformer_engine()

from megatron.core import parallel_state, tensor_parallel
from megatron.core.distributed import DistributedDataParallelConfig
from megatron.core.distributed.fsdp.mcore_fsdp_adapter import FullyShardedDataParallel
from megatron.core.optimizer import OptimizerConfig, get_megatron_optimizer
from megatron.core.transformer.transformer_config import TransformerConfig


def shows_bug() -> bool:
    parallel_state.initialize_model_parallel()
    config = TransformerConfig(num_layers=1, hidden_size=16, num_attention_heads=2, fp16=True)
    layers = torch.nn.Sequential(torch.nn.Linear(16, 16), torch.nn.Linear(16, 16)).half()
    for weight in layers.parameters():
        tensor_parallel.set_defaults_if_not_set_tensor_model_parallel_attributes(weight)
    sharding = DistributedDataParallelConfig(
        use_megatron_fsdp=True,
        use_distributed_optimizer=True,
        gradient_reduce_div_fusion=False,  # Gloo has no premultiplied sum
        data_parallel_sharding_strategy="optim_grads_params",
    )
    model = FullyShardedDataParallel(
        config, sharding, layers, [torch.nn.Linear], device=torch.device("cpu")
    )
    settings = OptimizerConfig(lr=1e-3, fp16=True, use_distributed_optimizer=True)
    optimizer = get_megatron_optimizer(settings, [model])
    model(torch.ones(2, 16).half()).float().sum().backward()
    model.finish_grad_sync()
    try:
        optimizer._collect_main_grad_data_for_unscaling()
    except AttributeError as error:
        print(f"the first thing that optimizer.step() does: {error}")
        return "NoneType" in str(error)
    return False


no_gpu.reproduce(shows_bug, ranks=2)
