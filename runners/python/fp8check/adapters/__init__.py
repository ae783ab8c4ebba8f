"""One adapter for each library that the probe knows. This table imports none of them."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Library:
    name: str  # of its version in the record
    package: str  # as it is imported
    adapter: str  # `module.Class` in this folder


# A library comes after those that it is built on. Where adapters compete, the later one wins.
LIBRARIES = (
    Library("torch", "torch", "pytorch.PyTorch"),
    Library("torchao", "torchao", "torchao.Torchao"),
    Library("apex", "apex", "apex.Apex"),
    Library("transformer_engine", "transformer_engine", "transformer_engine.TransformerEngine"),
    Library("deepspeed", "deepspeed", "deepspeed.DeepSpeed"),
    Library("accelerate", "accelerate", "accelerate.Accelerate"),
    Library("transformers", "transformers", "transformers.Transformers"),
    Library("lightning", "lightning", "lightning.Lightning"),
    Library("pytorch_lightning", "pytorch_lightning", "lightning.PyTorchLightning"),
    Library("megatron_core", "megatron.core", "megatron.Megatron"),
    Library("torchtitan", "torchtitan", "torchtitan.Torchtitan"),
)
