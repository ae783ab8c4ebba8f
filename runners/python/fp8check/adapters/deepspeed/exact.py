"""Lets DeepSpeed take float64 on the paths that it has for the types in its config."""

from __future__ import annotations

from types import ModuleType
from typing import Any

import torch

from fp8check.adapters.deepspeed.loop import ENGINE
from fp8check.errors import UnsupportedError
from fp8check.patching import Function, when_imported, wrap, wrap_when_imported
from fp8check.probe.adapter import library_class
from fp8check.probe.session import Probe
from fp8check.probe.source import Source

_PARTITIONING = "deepspeed.runtime.zero.partition_parameters"


def install(probe: Probe) -> None:
    def configuring(original: Function, engine: Any, /, *args: Any, **kwargs: Any) -> Any:
        """ZeRO keeps gradients in buffers of their own if their type is not the model's."""
        model_type, gradient_type = engine.get_data_types()
        if engine.fp16_enabled():
            probe.note("DeepSpeed's ZeRO scaled no loss, since `exact` has no fp16")
        if gradient_type == model_type:
            engine.get_data_types = lambda: (torch.float64, torch.float64)
        try:
            return original(engine, *args, **kwargs)
        finally:
            vars(engine).pop("get_data_types", None)

    def patch_engine(module: ModuleType) -> None:
        wrap(module, "DeepSpeedEngine._configure_zero_optimizer", configuring)
        accelerator: Any = type(module.get_accelerator())
        for name in ("FloatTensor", "HalfTensor", "BFloat16Tensor"):
            setattr(accelerator, name, accelerator.DoubleTensor)
        supported = accelerator.supported_dtypes
        accelerator.supported_dtypes = lambda self: [*supported(self), torch.float64]

    when_imported(ENGINE, patch_engine)
    wrap_when_imported(
        _PARTITIONING, "InsertPostInitMethodToModuleSubClasses.__init__", _making_init
    )


def _making_init(original: Function, init: Any, /, *args: Any, **kwargs: Any) -> None:
    """ZeRO-3 asserts that its parameters' type is a narrow one."""
    original(init, *args, **kwargs | {"dtype": torch.float32})
    init.dtype = torch.float64


def require_plain_optimizer(source: Source) -> None:
    for optimizer in source.optimizers:
        if kind := library_class(optimizer, "deepspeed"):
            raise UnsupportedError(
                f"`exact` cannot reach the kernel of DeepSpeed's {kind.__name__}: use `numerics: "
                "native`, or set `torch_adam: true` among the optimizer's params"
            )
