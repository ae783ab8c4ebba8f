"""A model trained by torch.optim: plain, DDP, FSDP2, DTensor, or sharded by hand."""

from __future__ import annotations

import gc
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import torch
from torch.distributed.tensor import DTensor
from torch.nn.modules.batchnorm import SyncBatchNorm, _NormBase

from fp8check.errors import UnsupportedError
from fp8check.probe.adapter import Adapter
from fp8check.probe.layout import Boxes, LayoutRule, boxes_by_rule, local_tensor
from fp8check.probe.source import Buffer, Master, Source

_WRAPPED = ("_orig_mod", "_checkpoint_wrapped_module", "_fsdp_wrapped_module")


class PyTorchSource(Source):
    def __init__(
        self,
        adapters: Sequence[Adapter],
        modules: Sequence[torch.nn.Module],
        optimizers: Sequence[torch.optim.Optimizer],
        rule: LayoutRule | None,
        counts_steps: Callable[[], bool],
    ) -> None:
        self.rule = rule
        super().__init__(adapters, modules, optimizers, *self._place(modules))
        self.gradient_scales: dict[torch.Tensor, float] = {}  # of those that are not unscaled yet
        self._counts_steps = counts_steps
        self._is_resumed = any(optimizer.state for optimizer in optimizers)
        for optimizer in optimizers:
            optimizer.register_load_state_dict_post_hook(self._after_load)
        self.require_all_placed()

    def read_gradient(self, master: Master) -> torch.Tensor | None:
        parameter, gradient = master.weight, super().read_gradient(master)
        if isinstance(gradient, DTensor) and isinstance(parameter, DTensor):
            # DTensor puts a pending sum off until an operator needs it.
            gradient = gradient.redistribute(placements=parameter.placements)
        if gradient is not None and parameter in self.gradient_scales:
            gradient = gradient / self.gradient_scales[parameter]
        return gradient.to_dense() if gradient is not None and gradient.is_sparse else gradient

    def buffers(self) -> Iterator[Buffer]:
        return buffers_of(self.modules, self.rule)

    def completed_steps(self) -> int:
        return super().completed_steps() if self._is_resumed and self._counts_steps() else 0

    def whole_values(self, parameter: torch.Tensor) -> torch.Tensor:
        """A shard may be too small to tell a constant from a draw."""
        values = super().whole_values(parameter)
        if not isinstance(parameter, DTensor):
            return values
        whole = DTensor.from_local(
            values,
            parameter.device_mesh,
            parameter.placements,
            shape=parameter.shape,
            stride=parameter.stride(),
        ).full_tensor()
        return local_tensor(whole)

    def require_all_placed(self) -> None:
        if any(parameter.is_complex() for parameter in self.layout):
            raise UnsupportedError(
                "the record cannot hold complex weights: keep them as torch.view_as_real gives "
                "them, or read the trainer's log instead"
            )
        others = optimized_parameters(self.optimizers) - self._placed()
        if unknown := list(filter(_is_weight, others)):
            raise UnsupportedError(
                f"the optimizer updates {len(unknown)} tensors that are no parameter of the model, "
                "such as its own master copies: call fp8check.attach(model, optimizer) with every "
                "module, or write the record with fp8check.record.RecordWriter"
            )

    def _place(
        self, modules: Sequence[torch.nn.Module]
    ) -> tuple[dict[torch.Tensor, Boxes], list[Master]]:
        names = weight_names(modules)
        layout = {key: boxes_by_rule(self.rule, name, key) for key, name in names.items()}
        return layout, [Master(parameter, parameter) for parameter in layout]

    def _placed(self) -> set[torch.Tensor]:
        return set(self.layout)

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


def buffers_of(models: Sequence[torch.nn.Module], rule: LayoutRule | None) -> Iterator[Buffer]:
    """Parameters of whole numbers count too. Only SyncBatchNorm shares its statistics."""
    for model in models:
        for path, module in named_modules(model):
            is_local = isinstance(module, _NormBase) and not isinstance(module, SyncBatchNorm)
            for name, tensor in _named(path, module._buffers) + _named(path, module._parameters):
                is_weight = isinstance(tensor, torch.nn.Parameter) and _is_weight(tensor)
                if not is_weight and not tensor.is_meta:
                    tensor = tensor if tensor.layout == torch.strided else tensor.to_dense()
                    tensor = torch.view_as_real(tensor) if tensor.is_complex() else tensor
                    yield Buffer(tensor, boxes_by_rule(rule, name, tensor), is_local)


def _is_weight(parameter: torch.Tensor) -> bool:
    """Some models keep indices or masks as frozen parameters, which seeding would destroy."""
    return parameter.is_floating_point() or parameter.requires_grad


def named_modules(module: torch.nn.Module, path: str = "") -> Iterator[tuple[str, torch.nn.Module]]:
    """Paths as the unwrapped model gives them, so that DDP or compiling changes none."""
    yield path, module
    is_ddp = isinstance(module, torch.nn.parallel.DistributedDataParallel)
    for name, child in module.named_children():
        is_wrapped = is_ddp or name in _WRAPPED
        yield from named_modules(child, path if is_wrapped else f"{path}.{name}".lstrip("."))


def _named(path: str, own: Mapping[str, torch.Tensor | None]) -> list[tuple[str, torch.Tensor]]:
    return [(f"{path}.{name}".lstrip("."), each) for name, each in own.items() if each is not None]


def weight_names(modules: Sequence[torch.nn.Module]) -> dict[torch.Tensor, str]:
    names: dict[torch.Tensor, str] = {}
    for module in modules:
        for path, part in named_modules(module):
            for name, parameter in _named(path, part._parameters):
                names.setdefault(parameter, name)
    if len(set(names.values())) != len(names):
        raise UnsupportedError(
            "separate modules have parameters of the same name: hold them in one nn.ModuleDict, "
            "so that each name is unique"
        )
    return {parameter: name for parameter, name in names.items() if _is_weight(parameter)}
