"""Runs the shipped trainer that the argument names, with the case's `fault` put into its stack."""

import importlib
import sys

from fp8check.trainers.common import read_case


def weights_not_gathered():
    from deepspeed.runtime.zero import stage_1_and_2

    assert hasattr(stage_1_and_2, "all_gather_dp_groups")
    stage_1_and_2.all_gather_dp_groups = lambda *args, **kwargs: None


def shard_forgets_microbatches():
    from torch.distributed.fsdp import _runtime_utils

    accumulate = _runtime_utils._accumulate_sharded_grad

    def overwrite(state, handle, gradient):
        vars(handle.flat_param).pop("_saved_grad_shard", None)
        return accumulate(state, handle, gradient)

    _runtime_utils._accumulate_sharded_grad = overwrite


def sharding_changes_a_weight():
    from accelerate import accelerator

    shard = accelerator.fsdp2_prepare_model

    def change_and_shard(owner, model):
        model.head.weight.data.mul_(1.001)
        return shard(owner, model)

    accelerator.fsdp2_prepare_model = change_and_shard


def mean_of_means():
    from transformers import Trainer

    assert hasattr(Trainer, "_get_num_items_in_batch")
    Trainer._get_num_items_in_batch = lambda *args, **kwargs: None


def optimizer_not_restored():
    from lightning.pytorch.strategies import Strategy

    assert hasattr(Strategy, "load_optimizer_state_dict")
    Strategy.load_optimizer_state_dict = lambda *args, **kwargs: None


trainer = importlib.import_module(f"fp8check.trainers.{sys.argv[1]}")
if (fault := read_case().fault) != "none":
    globals()[fault]()
trainer.main()
