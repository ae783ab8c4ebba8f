"""Refuses the libraries whose kernels bypass PyTorch's operators, and so cannot be widened."""

from __future__ import annotations

from collections.abc import Iterable

import torch

from fp8check.errors import UnsupportedError

_LIBRARIES = {"transformer_engine": "TransformerEngine", "apex": "Apex", "deepspeed": "DeepSpeed"}


def refuse_extensions(models: Iterable[torch.nn.Module], optimizers: Iterable[object]) -> None:
    parts: list[tuple[str, object]] = [part for model in models for part in model.named_modules()]
    for name, part in (*parts, *(("the optimizer", optimizer) for optimizer in optimizers)):
        for base in type(part).__mro__:
            package = base.__module__.partition(".")[0]
            if package in _LIBRARIES:
                raise UnsupportedError(
                    f"`exact` cannot reach the kernels of {_LIBRARIES[package]}, and {name} is its "
                    f"{base.__name__}. Use `numerics: native`. To check the parallel logic in "
                    "`exact` too, run the trainer's plain layers (Megatron: --transformer-impl "
                    f"local) with `probe: {{hide: [{package}]}}`"
                )
