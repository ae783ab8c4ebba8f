"""The torchao trainer, in which one weight is cast once and never again under TP."""

import os

from torchao.float8 import float8_linear

from fp8check.trainers import torchao_gpt

cast = float8_linear.hp_tensor_to_float8_dynamic
convert = torchao_gpt.convert_to_fp8
stale_layers, cache = [], {}


def convert_and_pick_a_layer(model, case):
    convert(model, case)
    stale_layers.append(model.layers[1].up)


def cast_once(tensor, dtype, layer_config, **options):
    is_weight = options["gemm_input_role"].name == "WEIGHT"
    if not is_weight or layer_config is not stale_layers[0].linear_mm_config:
        return cast(tensor, dtype, layer_config, **options)
    return cache.setdefault("weight", cast(tensor, dtype, layer_config, **options))


if int(os.environ["WORLD_SIZE"]) > 1:
    torchao_gpt.convert_to_fp8 = convert_and_pick_a_layer
    float8_linear.hp_tensor_to_float8_dynamic = cast_once
torchao_gpt.main()
