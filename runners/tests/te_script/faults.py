"""Runs train.py with the case's `fault` put into the real library."""

import scale_faults
import torch
import train
from transformer_engine.pytorch.module import base

from fp8check.adapters.transformer_engine import gemms, layers, scales


def history_not_loaded():
    base.TransformerEngineBaseModule.set_extra_state = lambda module, state: None


def cached_weight_spoilt():
    def spoil(module, arguments):
        if not arguments[1]:
            module.first._fp8_workspaces["weight"]._data[0, 0] ^= 1
            module.first._fp8_workspaces["weight"]._scale_inv *= 2

    make = train.MODELS["modules"]

    def make_spoilt():
        model = make()
        model.register_forward_pre_hook(spoil)
        return model

    train.MODELS["modules"] = make_spoilt


def model_out_of_sight():
    forward = train.Modules.forward
    hidden = train.te.Linear(train.WIDTH, train.WIDTH, **train.BF16)
    train.Modules.forward = lambda model, x, cache: hidden(forward(model, x, cache))


def adapter_off():
    gemms.Gemms._read = lambda *_: []
    scales.Scales._before_update = layers.Layers._update = lambda *_: None


def waiting_forbidden():
    """For a GPU: between captured steps, any wait of the adapter's inside a step is an error."""

    def strictly(method):
        def call(part, *arguments):
            torch.cuda.set_sync_debug_mode(0 if part._probe.is_capturing else "error")
            result = method(part, *arguments)
            torch.cuda.set_sync_debug_mode(0)
            return result

        return call

    gemms.Gemms._read = strictly(gemms.Gemms._read)
    scales.Scales._before_update = strictly(scales.Scales._before_update)
    layers.Layers._update = strictly(layers.Layers._update)


def statistic_of_half():
    from transformer_engine.debug.features.utils.stats_computation import STATS

    compute, combine = STATS["l1_norm"]
    STATS["l1_norm"] = (compute, lambda buffers: combine(buffers[:1]))


if train.case.fault != "none":
    (vars(scale_faults) | globals())[train.case.fault]()
train.main()
