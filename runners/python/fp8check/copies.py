"""Copies of tensors that reach the host together.

Each wait for a GPU that other runs share costs a turn on it, and a step has thousands of tensors.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable

import torch

_LARGEST_KEPT_ON_DEVICE = 1 << 19  # bytes; a larger tensor takes longer to move than to wait for


class Copy:
    """A tensor's present values. With `read`, they stand for the JSON value that it gives."""

    def __init__(
        self, tensor: torch.Tensor, read: Callable[[torch.Tensor], object] | None = None
    ) -> None:
        waits = tensor.device.type == "cuda" and 0 < tensor.nbytes <= _LARGEST_KEPT_ON_DEVICE
        self.read = read
        self.stream = torch.cuda.current_stream(tensor.device) if waits else None
        device = tensor.device if waits else "cpu"
        self.values = tensor.detach().to(device, copy=True).contiguous()


def bring_to_host(copies: Iterable[Copy]) -> None:
    """With one transfer for each stream and dtype."""
    groups = defaultdict(list)
    for copy in copies:
        if copy.stream is not None:
            groups[copy.stream, copy.values.dtype].append(copy)
    for (stream, dtype), group in groups.items():
        with torch.cuda.stream(stream):
            joined = torch.cat([_bytes_of(copy.values) for copy in group]).cpu()
        parts = joined.view(dtype).split([copy.values.numel() for copy in group])
        for copy, part in zip(group, parts, strict=True):
            copy.values, copy.stream = part.view(copy.values.shape), None


def _bytes_of(values: torch.Tensor) -> torch.Tensor:
    """A contiguous tensor of one element may have any stride, which `view` would refuse."""
    return values.as_strided((values.numel(),), (1,)).view(torch.uint8)
