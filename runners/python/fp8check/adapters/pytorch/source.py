"""A model trained by torch.optim: plain, DDP, FSDP2, DTensor, or sharded by hand."""

from __future__ import annotations

import gc
import re
from collections.abc import Iterable, Sequence

import torch
from torch.distributed.tensor import DTensor

from fp8check.errors import ProbeError, UnsupportedError
from fp8check.probe.adapter import Adapter
from fp8check.probe.layout import LayoutRule, boxes_by_rule
from fp8check.probe.source import Master, Source

_WRAPPER_NAMES = re.compile(r"\b(_orig_mod|_checkpoint_wrapped_module|_fsdp_wrapped_module)\.")


class PyTorchSource(Source):
    def __init__(
        self,
        adapters: Sequence[Adapter],
        modules: Sequence[torch.nn.Module],
        optimizers: Sequence[torch.optim.Optimizer],
        rule: LayoutRule | None,
    ) -> None:
        layout = {
            parameter: boxes_by_rule(rule, name, parameter)
            for parameter, name in _parameter_names(modules).items()
            if _is_weight(parameter)
        }
        super().__init__(adapters, modules, optimizers, layout, [Master(p, p) for p in layout])
        self._is_resumed = any(optimizer.state for optimizer in optimizers)
        for optimizer in optimizers:
            optimizer.register_load_state_dict_post_hook(self._after_load)
        self.require_all_placed()

    def read_gradient(self, master: Master) -> torch.Tensor | None:
        parameter, gradient = master.weight, master.weight.grad
        if isinstance(gradient, DTensor) and isinstance(parameter, DTensor):
            # DTensor puts a pending sum off until an operator needs it.
            return gradient.redistribute(placements=parameter.placements)
        return gradient.to_dense() if gradient is not None and gradient.is_sparse else gradient

    def completed_steps(self) -> int:
        return super().completed_steps() if self._is_resumed else 0

    def require_all_placed(self) -> None:
        others = optimized_parameters(self.optimizers) - self.layout.keys()
        if unknown := list(filter(_is_weight, others)):
            raise ProbeError(
                f"the optimizer updates {len(unknown)} tensors that are no parameter of the model, "
                "such as its own master copies: call fp8check.attach(model, optimizer) with every "
                "module, or write the record with fp8check.record.RecordWriter"
            )

    def _after_load(self, _: torch.optim.Optimizer) -> None:
        self._is_resumed = True


def optimized_parameters(optimizers: Iterable[torch.optim.Optimizer]) -> set[torch.Tensor]:
    groups = (group for optimizer in optimizers for group in optimizer.param_groups)
    return {parameter for group in groups for parameter in group["params"]}


def find_models(parameters: set[torch.Tensor]) -> list[torch.nn.Module]:
    """The fewest outermost modules, of all that are alive, that hold `parameters`."""
    # Frozen objects, a warm worker's imports, are not listed: the model is newer than those.
    alive = [item for item in gc.get_objects() if issubclass(type(item), torch.nn.Module)]
    alive = [module for module in alive if "_modules" in vars(module)]
    children = {id(child) for module in alive for child in module._modules.values()}
    roots = [(root, set(root.parameters())) for root in alive if id(root) not in children]
    models, missing = [], set(parameters)
    while roots:
        model, held = max(roots, key=lambda root: len(root[1] & missing))
        if not held & missing:
            break
        models.append(model)
        missing -= held
    return models


def _is_weight(parameter: torch.Tensor) -> bool:
    """Some models keep indices or masks as frozen parameters, which seeding would destroy."""
    return parameter.is_floating_point() or parameter.is_complex()


def _parameter_names(modules: Sequence[torch.nn.Module]) -> dict[torch.Tensor, str]:
    """Names as the unwrapped model gives them, so that DDP or compiling changes none."""
    names: dict[torch.Tensor, str] = {}
    for module in modules:
        _refuse_flat_parameters(module)
        wrapped_in_ddp = [
            path
            for path, child in module.named_modules()
            if isinstance(child, torch.nn.parallel.DistributedDataParallel)
        ]
        for name, parameter in module.named_parameters():
            for path in reversed(wrapped_in_ddp):
                prefix = f"{path}." if path else ""
                name = re.sub(f"^{re.escape(prefix)}module[.]", prefix, name)
            names.setdefault(parameter, _WRAPPER_NAMES.sub("", name))
    if len(set(names.values())) != len(names):
        raise ProbeError(
            "separate modules have parameters of the same name: hold them in one nn.ModuleDict, "
            "so that each name is unique"
        )
    return names


def _refuse_flat_parameters(module: torch.nn.Module) -> None:
    if any(type(child).__name__ == "FullyShardedDataParallel" for child in module.modules()):
        raise UnsupportedError(
            "the probe cannot place the flat parameters of FSDP1 (FullyShardedDataParallel): "
            "use fully_shard, or read the trainer's log instead"
        )
