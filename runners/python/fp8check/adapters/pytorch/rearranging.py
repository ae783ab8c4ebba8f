"""Follows a model through a call that shards or replaces its parameters under an optimizer."""

from __future__ import annotations

from typing import Any

from fp8check.adapters.pytorch.source import PyTorchSource, find_models, optimized_parameters
from fp8check.patching import Function
from fp8check.probe.session import Probe


def rearranging(probe: Probe, original: Function, /, *args: Any, **kwargs: Any) -> Any:
    """A wrapper for `patching.wrap`. Of such calls inside one another, the outermost counts."""
    source = probe.source
    if not isinstance(source, PyTorchSource) or probe.is_rearranging:
        return original(*args, **kwargs)
    with probe.rearranging():
        result = original(*args, **kwargs)
    if probe.source is source:  # or another library's adapter has taken the model over
        weights = optimized_parameters(source.optimizers)
        models = find_models(weights)
        if weights <= {parameter for model in models for parameter in model.parameters()}:
            probe.attach(models, source.optimizers, source.rule)
        else:  # the optimizer was left with dead weights, which the first step reports
            probe.follow(source)
    return result
