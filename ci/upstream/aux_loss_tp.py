"""With a per-token loss, the router's gradient from its auxiliary loss depends on tp."""

from __future__ import annotations

import no_gpu
import torch
from aux_loss_batch import router_gradient


def shows_bug() -> bool:
    hidden = torch.randn(16, 1, 8)
    whole, split = router_gradient([hidden]), router_gradient([hidden], tp=2)
    print(f"tp=1: {whole:.4f}; tp=2: {split:.4f}")
    return abs(whole / split - 1) > 0.01


no_gpu.reproduce(shows_bug, ranks=2)
