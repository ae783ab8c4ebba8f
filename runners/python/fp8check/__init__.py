"""The Python side of fp8check: the probe, the record writer and the pytest driver.

Importing this package does not import torch, since pytest and the command both load it.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from fp8check.errors import EscapeError, ProbeError, UnsupportedError
from fp8check.placement import Placement

if TYPE_CHECKING:
    from collections.abc import Sequence

    import torch

    from fp8check.probe.layout import LayoutRule
    from fp8check.probe.session import Probe

__all__ = ["EscapeError", "Placement", "ProbeError", "UnsupportedError", "attach", "start"]


def start() -> None:
    """Prepares this process for `attach`. Under `exact`, call it before building the model."""
    from fp8check.probe import setup

    setup.process_probe()


def attach(
    model: torch.nn.Module | Sequence[torch.nn.Module],
    optimizer: object,
    *,
    layout: LayoutRule | None = None,
) -> Probe:
    """Records the training of `model`, which is already sharded, by `optimizer`.

    `model` and `optimizer` may be lists, and `optimizer` may be Megatron's. `layout` places
    parameters that were sharded by hand. Outside an fp8check run, nothing is changed or written.
    """
    from fp8check.probe import setup

    return setup.attach(model, optimizer, layout)
