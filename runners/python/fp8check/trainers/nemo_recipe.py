"""Pretrains one of Megatron-Bridge's recipes, with Hydra overrides. Its wheel has no such script.

python -m fp8check.trainers.nemo_recipe RECIPE [KEY=VALUE]...
"""

import pkgutil
import sys
from pathlib import Path

from megatron.bridge.training import initialize
from megatron.bridge.training.gpt_step import forward_step
from megatron.bridge.training.pretrain import pretrain
from megatron.bridge.training.utils.omegaconf_utils import process_config_with_overrides
from megatron.core import datasets

if __name__ == "__main__":
    # Bridge always runs `make` there, but megatron-core's wheel has the helpers and no Makefile.
    if not Path(datasets.__path__[0], "Makefile").exists():
        initialize.compile_helpers = lambda: None
    recipe, *overrides = sys.argv[1:]
    make_config = pkgutil.resolve_name(f"megatron.bridge.recipes.{recipe}")
    config = process_config_with_overrides(make_config(), cli_overrides=overrides)
    pretrain(config, forward_step)
