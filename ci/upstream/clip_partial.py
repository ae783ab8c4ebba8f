"""Clipping leaves a gradient as it was, if its sum over tensor-parallel ranks is still pending."""

from __future__ import annotations

import no_gpu
import torch
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Partial, Replicate


def shows_bug() -> bool:
    """Sequence parallelism leaves such a gradient on each norm's weight."""
    mesh = init_device_mesh("cpu", (2,))
    weight = torch.nn.Parameter(DTensor.from_local(torch.ones(4), mesh, [Replicate()]))
    weight.grad = gradient = DTensor.from_local(torch.ones(4), mesh, [Partial()])
    norm = torch.nn.utils.get_total_norm([gradient], foreach=True)
    assert isinstance(norm, DTensor)
    torch.nn.utils.clip_grads_with_norm_([weight], 1.0, norm.full_tensor(), foreach=True)
    after = float(gradient.full_tensor().norm())
    print(f"the norm after clipping to 1: {after:.3f}")
    return after > 1.01


no_gpu.reproduce(shows_bug, ranks=2)
