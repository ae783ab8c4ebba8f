"""Reads the settings and the state of torch.optim's Adam, AdamW and SGD."""

from __future__ import annotations

import inspect
import math
from collections.abc import Mapping
from typing import Any

import torch

from fp8check.probe.adapter import OptimizerState


def read_optimizer(
    optimizer: torch.optim.Optimizer, group: Mapping[str, Any], tensor: torch.Tensor
) -> OptimizerState | None:
    """A subclass counts if it keeps the `step` that it inherits."""
    step, state = inspect.unwrap(type(optimizer).step), optimizer.state.get(tensor, {})
    if step is inspect.unwrap(torch.optim.Adam.step):
        return _adam(group, state)
    if step is inspect.unwrap(torch.optim.SGD.step):
        return _sgd(group, state, tensor)
    return None


def _common(algorithm: str, group: Mapping[str, Any]) -> dict[str, object]:
    settings: dict[str, object] = {"algorithm": algorithm}
    settings |= {name: float(group[name]) for name in ("lr", "weight_decay")}
    return settings | ({"maximize": True} if group["maximize"] else {})


def _adam(group: Mapping[str, Any], state: Mapping[str, Any]) -> OptimizerState:
    beta1, beta2 = map(float, group["betas"])
    settings = _common("adamw" if group["decoupled_weight_decay"] else "adam", group)
    settings |= {"beta1": beta1, "beta2": beta2, "eps": group["eps"]}
    settings["count"] = int(state.get("step", 0))
    moments = {"adam_m": state.get("exp_avg"), "adam_v": state.get("exp_avg_sq")}
    if group["amsgrad"]:
        settings["amsgrad"], moments["adam_v_max"] = True, state.get("max_exp_avg_sq")
    return OptimizerState(settings, moments)


def _sgd(
    group: Mapping[str, Any], state: Mapping[str, Any], tensor: torch.Tensor
) -> OptimizerState:
    settings = _common("sgd", group)
    settings |= {name: group[name] for name in ("momentum", "dampening", "nesterov")}
    if not group["momentum"]:
        return OptimizerState(settings)
    buffer = state.get("momentum_buffer")
    if buffer is None:  # not the same as zeros: the first gradient is not dampened
        buffer = torch.full_like(tensor, math.nan)
    return OptimizerState(settings, {"momentum": buffer.to_dense() if buffer.is_sparse else buffer})
