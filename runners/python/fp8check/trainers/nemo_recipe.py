"""Pretrains one of Megatron-Bridge's recipes, with Hydra overrides. Its wheel has no such script.

python -m fp8check.trainers.nemo_recipe RECIPE [KEY=VALUE]...
"""

import pkgutil
import sys

from megatron.bridge.training.gpt_step import forward_step
from megatron.bridge.training.pretrain import pretrain
from megatron.bridge.training.utils.omegaconf_utils import process_config_with_overrides

if __name__ == "__main__":
    recipe, *overrides = sys.argv[1:]
    make_config = pkgutil.resolve_name(f"megatron.bridge.recipes.{recipe}")
    config = process_config_with_overrides(make_config(), cli_overrides=overrides)
    pretrain(config, forward_step)
