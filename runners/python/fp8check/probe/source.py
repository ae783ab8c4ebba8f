"""The model that is being trained, as pieces of global tensors. Adapters derive from it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from fp8check.errors import UnsupportedError
from fp8check.probe.adapter import Adapter, OptimizerState, library_class
from fp8check.probe.layout import Boxes, Piece, fragment_pieces, local_tensor, pieces


@dataclass(frozen=True, eq=False)
class Master:
    """A tensor that an optimizer of this rank updates, or a parameter that none does."""

    parameter: torch.Tensor  # the model's, and a key of `Source.layout`
    weight: torch.Tensor  # in the optimizer's `param_groups`: the parameter, a copy or a fragment
    start: int | None = None  # of a flat fragment, within the parameter
    span: slice | None = None  # of the fragment, where `weight` holds other parameters too

    def part(self, whole: torch.Tensor) -> torch.Tensor:
        """This master's elements of a tensor that is shaped like `weight`."""
        return whole if self.span is None else whole.detach().view(-1)[self.span]


@dataclass(frozen=True)
class Buffer:
    tensor: torch.Tensor
    boxes: Boxes
    is_local: bool = False  # ranks may rightly differ, as a batch norm's statistics do

    def pieces(self) -> Iterator[Piece]:
        """In one of the record's types."""
        for piece in pieces(self.tensor, self.boxes):
            data = piece.data
            if data.is_floating_point():
                yield piece if data.element_size() > 1 else Piece(piece.place, data.float())
            else:
                is_byte = data.dtype in (torch.bool, torch.uint8)
                yield Piece(piece.place, data.byte() if is_byte else data.long())


class Source:
    """Each method is called on every rank at the same point, so it may communicate."""

    def __init__(
        self,
        adapters: Sequence[Adapter],
        modules: Sequence[torch.nn.Module],
        optimizers: Sequence[torch.optim.Optimizer],
        layout: Mapping[torch.Tensor, Boxes],
        masters: Sequence[Master],
    ) -> None:
        """`optimizers` are the innermost ones. `masters` include the frozen parameters."""
        self._adapters = adapters
        self.modules = list(modules)
        self.optimizers = list(optimizers)
        self.layout = dict(layout)
        self.masters = list(masters)

    def read_master(self, master: Master, state: OptimizerState | None) -> torch.Tensor:
        """The values that the optimizer updates, shaped like the master's `part`."""
        if state is not None and state.master is not None:
            return master.part(state.master)
        return master.part(self.read_values(master.weight))

    def read_gradient(self, master: Master) -> torch.Tensor | None:
        """Fully reduced, and shaped like the master's `part`."""
        return None if master.weight.grad is None else master.part(master.weight.grad)

    def read_optimizer(
        self, optimizer: torch.optim.Optimizer, group: Mapping[str, Any], master: Master
    ) -> OptimizerState:
        for adapter in reversed(self._adapters):
            if state := adapter.read_optimizer(optimizer, group, master.weight):
                kept = {name: each for name, each in state.moments.items() if each is not None}
                parts = {name: master.part(each) for name, each in kept.items()}
                return replace(state, moments={**state.moments, **parts})
        return OptimizerState({"algorithm": type(optimizer).__name__})

    def master_pieces(self) -> Iterator[Piece]:
        for master, state in self.states():
            yield from self.pieces(master, self.read_master(master, state))

    def copies(self) -> Iterator[Piece]:
        """The weights that forward reads, where the library keeps them apart from the masters."""
        return iter(())

    def buffers(self) -> Iterator[Buffer]:
        """The state that the modules hold beside their parameters."""
        return iter(())

    def token_rows(self, values: torch.Tensor, microbatch: int) -> torch.Tensor | None:
        """The sample and token of each row of an activation in one of this rank's microbatches.

        None where they are not known. This method and the next must not communicate.
        """
        return None

    def accumulated_gradient(self, parameter: torch.Tensor) -> torch.Tensor | None:
        """This rank's sum so far, where backward adds to it in place and returns a dummy."""
        return None

    def completed_steps(self) -> int:
        """The trainer's own count, which a checkpoint restores. 0 if it keeps none."""
        counts = [
            int(holder["step"])  # in each parameter's state, or in each group if fused
            for optimizer in self.optimizers
            for holder in (*optimizer.state.values(), *optimizer.param_groups)
            if isinstance(holder, dict) and "step" in holder
        ]
        return max(counts, default=0)

    def gradient_factor(self) -> int:
        """By which this layout multiplies the gradients in backward, until they are reduced."""
        return 1

    def held(self, parameter: torch.Tensor) -> Iterator[Piece]:
        """What this rank has of a parameter between its uses."""
        return pieces(self.read_values(parameter), self.layout[parameter])

    def whole_values(self, parameter: torch.Tensor) -> torch.Tensor:
        """As much of a parameter as can be had. Seeding tells from it what the parameter means."""
        return local_tensor(self.read_values(parameter))

    def holders(self, parameter: torch.Tensor, masters: Sequence[Master]) -> Iterator[Piece]:
        """Each piece of memory that holds the parameter's first values, once, to be overwritten.

        `masters` are the parameter's own. An override may write back after its `yield`.
        """
        values = self.read_values(parameter)
        for master in masters:
            if master.weight is not parameter and not _shares_memory(master.weight, values):
                yield from self.pieces(master, master.part(master.weight))
        yield from pieces(values, self.layout[parameter])
        if values is not parameter:
            keepers = (each for each in self._adapters if each.dequantize(parameter) is not None)
            next(keepers).quantize_into(parameter, values)

    def read_values(self, tensor: torch.Tensor) -> torch.Tensor:
        """`tensor` itself, unless a library keeps it quantized."""
        for adapter in reversed(self._adapters):
            if (values := adapter.dequantize(tensor)) is not None:
                return values
        return tensor

    def pieces(self, master: Master, data: torch.Tensor) -> Iterator[Piece]:
        """Of `data`, which is shaped like the master's `part`."""
        boxes = self.layout[master.parameter]
        if master.start is None:
            return pieces(data, boxes)
        return fragment_pieces(data, master.start, boxes)

    def states(
        self, optimizers: Sequence[torch.optim.Optimizer] | None = None
    ) -> Iterator[tuple[Master, OptimizerState | None]]:
        """The masters of `optimizers`. By default all, with None for those of no optimizer."""
        owners = {
            tensor: (optimizer, group)
            for optimizer in (self.optimizers if optimizers is None else optimizers)
            for group in optimizer.param_groups
            for tensor in group["params"]
        }
        for master in self.masters:
            if master.weight in owners:
                yield master, self.read_optimizer(*owners[master.weight], master)
            elif optimizers is None:
                yield master, None

    def refuse_kernels(self, package: str, library: str) -> None:
        """For `exact`, and a library whose kernels bypass PyTorch's operators."""
        parts: list[tuple[str, object]] = [
            part for model in self.modules for part in model.named_modules()
        ]
        for name, part in (*parts, *(("the optimizer", each) for each in self.optimizers)):
            if kind := library_class(part, package):
                raise UnsupportedError(
                    f"`exact` cannot reach the kernels of {library}, and {name} is its "
                    f"{kind.__name__}. Use `numerics: native`. To check the parallel logic in "
                    f"`exact` too, run plain layers, with `probe: {{hide: [{package}]}}`"
                )


def _shares_memory(one: torch.Tensor, other: torch.Tensor) -> bool:
    one, other = local_tensor(one), local_tensor(other)
    return one.untyped_storage().data_ptr() == other.untyped_storage().data_ptr()
