"""The platform and library versions that go in a record's `start` line."""

from __future__ import annotations

import sys

import torch

_LIBRARIES = {
    "megatron_core": "megatron.core",
    "torchao": "torchao",
    "transformer_engine": "transformer_engine",
}


def describe_environment() -> dict[str, object]:
    environment: dict[str, object] = {"torch": str(torch.__version__)}
    if torch.cuda.is_initialized():
        environment |= {
            "gpu": torch.cuda.get_device_name(),
            "cuda": torch.version.cuda,
            "cudnn": str(torch.backends.cudnn.version()),
            "nccl": ".".join(map(str, torch.cuda.nccl.version())),
        }
    for name, module in _LIBRARIES.items():
        if version := getattr(sys.modules.get(module), "__version__", None):
            environment[name] = str(version)
    return environment
