"""The megatron-core trainer, with the case's `fault` put into the real libraries."""

import contextlib
import inspect
import sys
import textwrap

import scale_faults
import torch
import transformer_engine_torch as tex
from megatron.core import fp8_utils
from megatron.core.pipeline_parallel import schedules
from megatron.core.transformer import transformer_block
from transformer_engine.pytorch.module import layernorm_linear
from transformer_engine.pytorch.tensor.float8_tensor import Float8CurrentScalingQuantizer

from fp8check.trainers import megatron_gpt
from fp8check.trainers.common import read_case

case = read_case()


def rewrite(module, name, old, new):
    source = textwrap.dedent(inspect.getsource(getattr(module, name)))
    assert old in source, f"{name} has changed"
    exec(compile(source.replace(old, new, 1), module.__file__, "exec"), vars(module))


def on_model_config(change):
    make = megatron_gpt.model_config

    def changed(case):
        config = make(case)
        change(config)
        return config

    megatron_gpt.model_config = changed


# Crashes


def undefined_name():
    rewrite(
        fp8_utils, "_quantize_param_shard_impl", "offsets, data_parallel_group]", "offsets, dp]"
    )


def debug_tensor_quantized_again():
    known = "isinstance(ln_out_total, QuantizedTensorStorage)"
    but_debug = f"{known} and 'Debug' not in type(ln_out_total).__name__"
    rewrite(layernorm_linear, "_layernorm_linear_backward_impl", known, but_debug)


def offload_signature():
    from transformer_engine.pytorch.cpu_offload import get_cpu_offload_context as offload

    def as_the_newest_takes_it(enabled, *settings):
        return offload(enabled, *settings, False, False) if enabled else offload(enabled, *settings)

    transformer_block.get_cpu_offload_context = as_the_newest_takes_it


# Scales, beside those of scale_faults.py


def build_second_layer_in(make_context):
    context = transformer_block.get_fp8_context

    def spoilt(config, layer, is_init=False):
        return make_context(config) if is_init and layer == 1 else context(config, layer, is_init)

    transformer_block.get_fp8_context = spoilt


def one_layer_without_fp8_parameters():
    build_second_layer_in(lambda config: contextlib.nullcontext())


def fp8_parameters_in_a_bf16_layer():
    build_second_layer_in(lambda config: fp8_utils.get_fp8_context(config, 0, is_init=True))


def gathered_with_own_scale():
    never = property(lambda quantizer: False, lambda quantizer, value: None)
    Float8CurrentScalingQuantizer.with_amax_reduction = never


# Gradients and GEMMs


def scale_between_stages(factor):
    backward = schedules.backward_step

    def scaled(*arguments, **options):
        gradients = backward(*arguments, **options)
        for gradient in gradients if isinstance(gradients, list) else [gradients]:
            if gradient is not None:
                gradient.mul_(factor)
        return gradients

    schedules.backward_step = scaled


def stages_5_percent():
    scale_between_stages(1.05)


def stages_1_percent():
    scale_between_stages(1.01)


def on_gradients(change):
    def change_config(config):
        finalize = config.finalize_model_grads_func

        def changed(chunks, *arguments, **options):
            finalize(chunks, *arguments, **options)
            for name, weight in chunks[0].named_parameters():
                if name.endswith("layers.1.mlp.linear_fc2.weight"):
                    change(weight.main_grad)

        config.finalize_model_grads_func = changed

    on_model_config(change_config)


def one_gradient_3_percent():
    on_gradients(lambda gradient: gradient.mul_(1.03 if case.tp > 1 else 1))


def gemm_1_percent():
    gemm = tex.generic_gemm

    def spoilt(a, turns_a, b, turns_b, *arguments, **options):
        out, *rest = gemm(a, turns_a, b, turns_b, *arguments, **options)
        if not turns_a and not turns_b and out.shape[-1] == 4 * case.hidden // case.tp:
            out.mul_(1.01)  # fc2's dgrad
        return out, *rest

    tex.generic_gemm = spoilt


# One module, forward or backward, wherever there are several ranks


class _Spoilt(torch.autograd.Function):
    @staticmethod
    def forward(context, values, forward, backward):
        context.backward_factor = backward
        return values * forward

    @staticmethod
    def backward(context, gradient):
        return gradient * context.backward_factor, None, None


def in_module():
    layer, _, name = case.module.partition(".")

    def spoil(values, *factors):
        if isinstance(values, tuple):
            return _Spoilt.apply(values[0], *factors), *values[1:]
        return _Spoilt.apply(values, *factors)

    def change(module):
        forward = module.forward
        if case.direction == "forward":
            module.forward = lambda *args, **kwargs: spoil(forward(*args, **kwargs), 1.25, 1)
        else:
            module.forward = lambda *args, **kwargs: forward(*spoil(args, 1, 1.25), **kwargs)

    def built(block, *arguments, **options):
        build(block, *arguments, **options)
        for each in block.layers:
            if each.layer_number == int(layer) + 1 and torch.distributed.get_world_size() > 1:
                change(each.get_submodule(name))

    build = transformer_block.TransformerBlock.__init__
    transformer_block.TransformerBlock.__init__ = built


# In models whose matrices are recorded as excerpts


def stale_weight():
    firsts = {}

    def from_the_first_step(cast):
        def stale(quantizer, tensor, *args, **options):
            if isinstance(tensor, torch.nn.Parameter) and tensor.shape[1] > case.hidden:  # fc2
                tensor = firsts.setdefault(tensor, tensor.detach().clone())
            return cast(quantizer, tensor, *args, **options)

        return stale

    kind = Float8CurrentScalingQuantizer
    kind.quantize = from_the_first_step(kind.quantize)
    kind.update_quantized = from_the_first_step(kind.update_quantized)  # into a cached weight


def dropped_reduction():
    finalize = sys.modules["megatron.core.distributed.finalize_model_grads"]
    finalize._allreduce_non_tensor_model_parallel_grads = lambda *_, **__: None


def one_element_on_one_rank():
    on_gradients(lambda gradient: gradient[-1, 0].mul_(1 + torch.distributed.get_rank()))


def corner_left_out():
    on_gradients(lambda gradient: gradient[256:, :512].mul_(case.dp == 1))


# What every layout shares


def mask_off_by_one():
    softmax = sys.modules["transformer_engine.pytorch.attention.dot_product_attention.softmax"]

    def one_token_too_many(_, scores, mask, attn_mask_type, scale=None):
        future = torch.ones(scores.shape[-2:], dtype=torch.bool, device=scores.device).triu(2)
        return (scores * (scale or 1)).masked_fill(future, -torch.inf).softmax(-1)

    softmax.FusedScaleMaskSoftmax.forward = one_token_too_many
    on_model_config(lambda config: setattr(config, "attention_backend", _unfused()))


def _unfused():
    from megatron.core.transformer.enums import AttnBackend

    return AttnBackend.unfused


def wrong_epsilon():
    on_model_config(lambda config: setattr(config, "layernorm_epsilon", 1e-6))


def wrong_count():
    summed = megatron_gpt._summed_loss

    def one_token_too_few(token_losses):
        total, count, metrics = summed(token_losses)
        return total, count - 1, metrics

    megatron_gpt._summed_loss = one_token_too_few


if case.fault != "none":
    (vars(scale_faults) | globals())[case.fault]()
megatron_gpt.main()
