"""Watches a corner of one weight's gradient, in backward and once it is final."""

from __future__ import annotations

from types import ModuleType
from typing import Any

import torch
from torch.autograd.graph import get_gradient_edge
from torch.distributed.tensor import DTensor

from fp8check.patching import Arguments, defines, observe, when_imported
from fp8check.probe.layout import Boxes, default_boxes, local_tensor
from fp8check.probe.session import Probe
from fp8check.probe.source import Master, Source

_FSDP = "torch.distributed.fsdp._fully_shard._fsdp_collectives"
_SIDE = 16


class GradientWatch:
    """Tells `StepLoss` by how much the trainer scales its gradients after backward."""

    def __init__(self, probe: Probe) -> None:
        self._probe = probe
        self._master: Master | None = None
        self._hook: Any = None
        self._accumulator: Any = None  # autograd keeps it, and so its hook, only while it is held

    def install(self) -> None:
        def patch(collectives: ModuleType) -> None:
            if defines(collectives, "foreach_reduce"):  # else its features' note says so
                observe(collectives, "foreach_reduce", self._before_fsdp)

        when_imported(_FSDP, patch)

    def start(self, source: Source) -> None:
        """Call with each loss, before its backward. The last weight is the nearest to the loss."""
        trained = [each for each in source.masters if each.parameter.requires_grad]
        if (
            self._master is not None
            or not trained
            or trained[-1].weight is not trained[-1].parameter
        ):
            return
        self._master = trained[-1]
        boxes = source.layout[self._master.parameter]
        if self._master.start is None and self._master.parameter.is_leaf:
            with self._probe.working(), torch.enable_grad():
                self._accumulator = get_gradient_edge(self._master.parameter).node
            self._hook = self._accumulator.register_prehook(lambda got: self._add(got[0], boxes))

    def finish(self, source: Source) -> None:
        """Call after all reductions and before clipping."""
        if self._master is not None:
            with self._probe.working():
                boxes = source.layout[self._master.parameter]
                final = _corner(source.read_gradient(self._master), boxes)
            self._probe.loss.witness = boxes[0].name
            self._probe.loss.final_gradient = final
        self.stop()

    def stop(self) -> None:
        if self._hook is not None:
            self._hook.remove()
        self._master = self._hook = self._accumulator = None

    def _before_fsdp(self, call: Arguments) -> None:
        """Under FSDP2, backward reaches a gathered copy of the weight."""
        for held, gradient in zip(call["fsdp_params"], call["unsharded_grads"], strict=True):
            if self._master is not None and held.sharded_param is self._master.parameter:
                gathered = held._unsharded_param
                if not _is_copy(gathered):
                    self._add(gradient, default_boxes("", gathered))

    def _add(self, gradient: torch.Tensor | None, boxes: Boxes) -> None:
        with self._probe.working():
            if not _is_copy(gradient) and (corner := _corner(gradient, boxes)) is not None:
                self._probe.loss.add_gradient(corner)


def _is_copy(tensor: torch.Tensor | None) -> bool:
    """Of what another rank has, too."""
    if not isinstance(tensor, DTensor):
        return False
    places = zip(tensor.placements, tensor.device_mesh.get_coordinate() or (), strict=False)
    return any(placement.is_replicate() and index > 0 for placement, index in places)


def _corner(gradient: torch.Tensor | None, boxes: Boxes) -> torch.Tensor | None:
    """A copy of the first rows and columns, if this rank holds them."""
    if gradient is None or gradient.layout != torch.strided or any(boxes[0].origin):
        return None
    values = local_tensor(gradient)
    if len(boxes) > 1 or values.numel() == 0 or values.shape != tuple(boxes[0].size):
        return None
    rows: torch.Tensor = torch.atleast_2d(values[(0,) * (values.dim() - 2)])
    return rows[:_SIDE, :_SIDE].to(torch.float64, copy=True)
