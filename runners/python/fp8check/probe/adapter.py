"""What the probe asks about a library. `fp8check.adapters` has one answer for each."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import torch

if TYPE_CHECKING:
    from fp8check.probe.layout import LayoutRule
    from fp8check.probe.session import Probe
    from fp8check.probe.source import Source


@dataclass(frozen=True)
class OptimizerState:
    """How an optimizer is about to update one tensor."""

    # As in a group of the record's `update` line: `algorithm`, `lr`, `count` and so on.
    settings: Mapping[str, object]
    # By column (`adam_m`, `adam_v`, `momentum`), each shaped like the tensor. None is all zeros.
    moments: Mapping[str, torch.Tensor | None] = field(default_factory=dict)
    master: torch.Tensor | None = None  # where the optimizer keeps one of its own
    # The types in which they are kept, by column, where that is not the type given here.
    dtypes: Mapping[str, torch.dtype] = field(default_factory=dict)


class Adapter:
    """Every method is optional.

    An adapter never imports its library: it hooks in with `patching.when_imported`. It is set up
    once torch is imported and before its library is, unless a warm worker has imported both.
    """

    def __init__(self, probe: Probe) -> None:
        self.probe = probe
        self.settings = probe.require_settings()

    def prepare(self) -> None:
        """Runs first, for what must precede the library's import, such as emulating its kernels."""

    def widen(self) -> None:
        """Under `exact` only: keeps real what must stay real, and widens what asserts a type."""

    def install(self) -> None:
        """Hooks the library's loop, its quantizers and the functions that show its features."""

    def describe(self) -> dict[str, object]:
        """Further entries of the record's `environment`."""
        return {}

    def attach(
        self, models: Sequence[Any], optimizers: Sequence[Any], rule: LayoutRule | None
    ) -> bool:
        """For `fp8check.attach`: if the optimizers are this library's, calls `probe.follow`."""
        return False

    def adopt(self, source: Source) -> None:
        """Sees each model that the probe follows, whichever adapter found it. It may refuse it."""

    def read_optimizer(
        self, optimizer: torch.optim.Optimizer, group: Mapping[str, Any], tensor: torch.Tensor
    ) -> OptimizerState | None:
        """For `tensor`, of the parameter group `group`. None for another library's optimizer."""
        return None

    def dequantize(self, parameter: torch.Tensor) -> torch.Tensor | None:
        """A copy of the values of a parameter that this library keeps quantized, else None."""
        return None

    def quantize_into(self, parameter: torch.Tensor, values: torch.Tensor) -> None:
        """Seeds a parameter that `dequantize` answered for."""
        parameter.copy_(values)

    def end_step(self) -> None:
        """Runs just before a step's line is written, to add what the adapter has held back."""


def library_class(value: object, package: str) -> type | None:
    """The nearest of `value`'s classes that `package` defines."""
    bases = type(value).__mro__
    return next((base for base in bases if f"{base.__module__}.".startswith(f"{package}.")), None)
