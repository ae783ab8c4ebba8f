"""PerTensorScaling scales each rank's tokens alone, and the gather gives all of them one scale."""

from __future__ import annotations

from tempfile import gettempdir
from typing import Any

import no_gpu
import torch
import torch.distributed as dist

no_gpu.pretend()
kernels = no_gpu.mock_kernels()

import nvdlfw_inspect.api as debug_api
import transformer_engine.pytorch as te
from transformer_engine.pytorch.distributed import gather_along_first_dim


def cast(tensor: torch.Tensor, quantizer: Any) -> Any:
    """As the kernel does, which reduces the amax only if the quantizer says so."""
    amax = tensor.abs().max()
    if quantizer.with_amax_reduction:
        dist.all_reduce(amax, dist.ReduceOp.MAX)
    codes = (tensor * 448 / amax).to(torch.float8_e4m3fn).view(torch.uint8)
    fields = {"fp8_scale_inv": amax / 448, "fp8_dtype": quantizer.dtype, "device": "cpu"}
    return te.Float8Tensor(tensor.shape, tensor.dtype, data=codes, **fields)


def shows_bug() -> bool:
    debug_api.initialize(feature_dirs=f"{te.__path__[0]}/../debug/features", log_dir=gettempdir())
    from transformer_engine.debug.features.per_tensor_scaling import per_tensor_cast

    kernels.quantize.side_effect = cast
    torch.Tensor.is_cuda = True
    own = per_tensor_cast(torch.full((16, 16), 1.0 + dist.get_rank()), te.DType.kFloat8E4M3)
    whole, _ = gather_along_first_dim(own, dist.group.WORLD)  # as sequence parallelism does
    values = (whole._data.view(torch.float8_e4m3fn).float() * whole._scale_inv).unique().tolist()
    print(f"rank {dist.get_rank()} reads {values}, where the ranks had 1 and 2")
    return len(values) == 1


no_gpu.reproduce(shows_bug, ranks=2)
