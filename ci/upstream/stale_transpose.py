"""FusedAdam writes a delayed-scaling parameter's new bytes, and its old transpose stays valid."""

from __future__ import annotations

from typing import Any

import no_gpu
import torch

no_gpu.pretend()
kernels = no_gpu.mock_kernels()

import transformer_engine.pytorch as te
from transformer_engine.pytorch.tensor.float8_tensor import Float8Quantizer


def update_bytes(_size: int, _flag: object, lists: list[list[torch.Tensor]], *_: object) -> None:
    """The kernel is given the gradients, the bytes, the state and the scales, but no transpose."""
    lists[1][0].add_(1)


def shows_bug() -> bool:
    kernels.multi_tensor_adam_fp8.side_effect = update_bytes
    data = torch.randint(100, (16, 32), dtype=torch.uint8)
    kind = te.DType.kFloat8E4M3
    weight: Any = te.Float8Tensor(
        data.shape,
        torch.bfloat16,
        data=data,
        data_transpose=data.T.contiguous(),  # as after a backward pass on Hopper
        fp8_scale_inv=torch.ones(1),
        fp8_dtype=kind,
        quantizer=Float8Quantizer(torch.ones(1), torch.zeros(1), kind),
        device="cpu",
    )
    weight.requires_grad_()
    weight.grad = torch.ones(16, 32, dtype=torch.bfloat16)
    optimizer = te.optimizers.FusedAdam([weight], master_weights=True)
    names = ("exp_avg", "exp_avg_sq", "master_param")
    optimizer.state[weight] = {name: torch.zeros(16, 32) for name in names}
    optimizer.step()
    weight.update_usage(columnwise_usage=True)  # as the next backward pass does
    is_stale = not torch.equal(weight._transpose, weight._data.T)
    print(f"the transpose is stale: {is_stale}; made again: {kernels.fp8_transpose.called}")
    return is_stale and not kernels.fp8_transpose.called


no_gpu.reproduce(shows_bug)
