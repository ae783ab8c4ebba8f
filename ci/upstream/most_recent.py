"""Accelerate leaves out what equals its own default, and TransformerEngine has another."""

from __future__ import annotations

from unittest import mock

import no_gpu

no_gpu.pretend()
no_gpu.mock_kernels()

from accelerate.utils import TERecipeKwargs, dataclasses
from transformer_engine.common.recipe import DelayedScaling


def shows_bug() -> bool:
    with mock.patch.object(dataclasses, "is_transformer_engine_available"):
        asked = TERecipeKwargs(amax_compute_algo="most_recent")
        recipe = DelayedScaling(**asked.to_kwargs())  # as apply_fp8_autowrap does
    print(f"asked for {asked.amax_compute_algo}; the recipe has {recipe.amax_compute_algo}")
    return bool(recipe.amax_compute_algo != asked.amax_compute_algo)


no_gpu.reproduce(shows_bug)
