"""Faults in TransformerEngine's scales and formats. te_script's faults.py has them too."""

import copy

import transformer_engine_torch as tex
from transformer_engine.common.recipe import Format
from transformer_engine.pytorch.module import base


def amax_not_reduced():
    base.FP8GlobalStateManager.reduce_tensor_across_group_op_max = lambda tensor, group: None


def margin_of_4():
    update = tex.fused_amax_and_scale_update_after_reduction
    tex.fused_amax_and_scale_update_after_reduction = lambda *given: update(*given[:-1], 4.0)


def gradients_in_e4m3():
    create = base.RecipeState.create

    def create_in_e4m3(recipe, **options):
        recipe = copy.copy(recipe)
        recipe.fp8_format = Format.E4M3
        return create(recipe, **options)

    base.RecipeState.create = create_in_e4m3


def gradient_scales_stand_still():
    update = base.FP8GlobalStateManager.reduce_and_update_fp8_tensors
    base.FP8GlobalStateManager.reduce_and_update_fp8_tensors = lambda forward: forward and update()
