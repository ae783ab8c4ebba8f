"""Without precomputed scales, torchao's FP8 all-gather scales each TP shard of a weight apart."""

from __future__ import annotations

import no_gpu
import torch
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor.parallel import ColwiseParallel, parallelize_module
from torchao import float8


def shows_bug() -> bool:
    mesh = init_device_mesh("cpu", (1, 2), mesh_dim_names=("dp", "tp"))
    model = torch.nn.Sequential(torch.nn.Linear(16, 32, bias=False))
    with torch.no_grad():
        model.get_parameter("0.weight")[16:] *= 4
    config = float8.Float8LinearConfig(enable_fsdp_float8_all_gather=True, emulate=True)
    float8.convert_to_float8_training(model, config=config)
    parallelize_module(model, mesh["tp"], {"0": ColwiseParallel()})
    fully_shard(model, mesh=mesh["dp"])

    def scale() -> float:
        shard = vars(model[0])["_parameters"]["weight"]._local_tensor
        return float(shard.fsdp_pre_all_gather(mesh["dp"])[1][0])

    own = scale()
    float8.precompute_float8_dynamic_scale_for_fsdp(model)
    print(f"this rank's scale: {own:.3f}; precomputed: {scale():.3f}")
    return own != scale()


no_gpu.reproduce(shows_bug, ranks=2)
