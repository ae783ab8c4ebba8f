"""Reads the settings and the state of TransformerEngine's fused optimizers."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch

from fp8check.adapters.transformer_engine.layers import stores_codes
from fp8check.probe.adapter import OptimizerState

_MOMENTS = {"adam_m": "exp_avg", "adam_v": "exp_avg_sq"}
_LOWEST_REMAINDER = -(2**15)


def read_adam(optimizer: Any, group: Mapping[str, Any], tensor: torch.Tensor) -> OptimizerState:
    state = optimizer.state.get(tensor, {})
    kept = {
        column: optimizer.name_to_dtype_map[name]
        for column, name in (*_MOMENTS.items(), ("master", "master_param"))
        if column != "master" or optimizer.master_weights
    }
    algorithm = "adamw" if optimizer.adam_w_mode else "adam"
    if {torch.float16, torch.uint8} & set(kept.values()):
        algorithm += " with scaled FP16 or FP8 state"
    settings = {
        "algorithm": algorithm,
        "lr": float(group["lr"]),
        "beta1": group["betas"][0],
        "beta2": group["betas"][1],
        "eps": group["eps"],
        "weight_decay": group["weight_decay"],
        "count": int(group.get("step", 0)),
    }
    if not group["bias_correction"]:
        settings["bias_correction"] = False
    moments = {
        column: _unscaled(optimizer, tensor, name) if name in state else None
        for column, name in _MOMENTS.items()
    }
    dtypes = {column: dtype for column, dtype in kept.items() if dtype == torch.bfloat16}
    return OptimizerState(settings, moments, _master(optimizer, tensor), dtypes)


def read_sgd(optimizer: Any, group: Mapping[str, Any], tensor: torch.Tensor) -> OptimizerState:
    momentum = optimizer.state.get(tensor, {}).get("momentum_buffer")
    settings = {
        name: group[name] for name in ("lr", "momentum", "dampening", "nesterov", "weight_decay")
    }
    algorithm = "sgd with decay after momentum" if optimizer.wd_after_momentum else "sgd"
    # It keeps no count, and only a first update differs from the others.
    settings |= {"algorithm": algorithm, "count": int(momentum is not None)}
    return OptimizerState(settings, {"momentum": momentum})


def _unscaled(optimizer: Any, tensor: torch.Tensor, name: str) -> torch.Tensor:
    stored: torch.Tensor = optimizer.state[tensor][name]
    stored = getattr(stored, "_local_tensor", stored)
    if stores_codes(stored):
        return stored.dequantize(dtype=torch.float32)  # type: ignore[call-arg]
    if optimizer.name_to_dtype_map[name] == torch.float16:
        scale: torch.Tensor = optimizer._scales[tensor][name]
        return stored.float() * scale
    return stored


def _master(optimizer: Any, tensor: torch.Tensor) -> torch.Tensor | None:
    """Before the first update, what it will be made from."""
    local: Any = getattr(tensor, "_local_tensor", tensor)
    # It keeps a master beside an fp32 weight too, but updates only the weight.
    if not optimizer.master_weights or not (stores_codes(local) or local.element_size() == 2):
        return None
    if "master_param" not in optimizer.state.get(tensor, {}):
        wide = torch.promote_types(local.dtype, torch.float32)
        first: torch.Tensor = local.dequantize(dtype=wide) if stores_codes(local) else local
        return first.to(wide)
    master = _unscaled(optimizer, tensor, "master_param")
    if master.dtype != torch.int16:
        return master
    # The weight is the master's upper half, and this is what remains. That rounds a tie away from
    # zero, where a cast rounds it to even, so a tie is reported one fp32 ulp further out.
    remainder = master.int().clamp(min=_LOWEST_REMAINDER + 1)
    upper: torch.Tensor = local.view(torch.int16).int() << 16
    return (upper + remainder).view(torch.float32)
