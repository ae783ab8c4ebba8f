"""Trains a small decoder with Accelerate."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

import torch
from accelerate import Accelerator, utils
from torch.utils.data import DataLoader

from fp8check.trainers import small_gpt
from fp8check.trainers.common import read_case


def plugins(case: SimpleNamespace) -> dict[str, Any]:
    if case.wrapper.startswith("zero"):
        stage = int(case.wrapper.removeprefix("zero"))
        config = small_gpt.zero_config(stage) | {"gradient_clipping": case.clip}
        return {"deepspeed_plugin": utils.DeepSpeedPlugin(config)}
    if case.wrapper == "ddp":
        return {}
    options = {"use_orig_params": True} if case.wrapper == "fsdp1" else {}
    plugin = utils.FullyShardedDataParallelPlugin(
        fsdp_version=int(case.wrapper.removeprefix("fsdp")),
        auto_wrap_policy="transformer_based_wrap",
        transformer_cls_names_to_wrap=[small_gpt.layer_class(case).__name__],
        **options,
    )
    return {"fsdp_plugin": plugin}


def handlers(case: SimpleNamespace) -> list[Any]:
    if case.fp8 == "mxfp8":
        return [utils.TERecipeKwargs(use_mxfp8_block_scaling=True)]
    if case.fp8 == "delayed":
        return [utils.TERecipeKwargs(amax_compute_algo=case.fp8_algorithm)]
    if case.fp8 != "off":
        config = small_gpt.torchao_config(case, enable_fsdp_float8_all_gather=case.fp8_param_gather)
        return [utils.AORecipeKwargs(config, lambda _, name: name.startswith("layers."))]
    return [utils.GradScalerKwargs(init_scale=2.0**case.scale_power)]


def train(case: SimpleNamespace) -> None:
    accelerator = Accelerator(
        mixed_precision="fp8" if case.fp8 != "off" else case.precision.replace("fp32", "no"),
        gradient_accumulation_steps=case.accum,
        kwargs_handlers=handlers(case),
        **plugins(case),
    )
    model = small_gpt.with_recomputation(case, small_gpt.make_model(case, converts=False))
    data = DataLoader(small_gpt.Samples(case), small_gpt.micro_batch(case))
    model, optimizer, data = accelerator.prepare(model, small_gpt.make_optimizer(case, model), data)
    step = case.resume_at if case.load else 0
    if case.load:
        accelerator.load_state(case.scratch)
    for tokens in accelerator.skip_first_batches(data, step * case.accum):
        with accelerator.accumulate(model):
            accelerator.backward(small_gpt.loss_of(model, tokens))
            if accelerator.sync_gradients and case.clip:
                accelerator.clip_grad_norm_(model.parameters(), case.clip)
            optimizer.step()
            optimizer.zero_grad()
        step += accelerator.sync_gradients
        if step == case.save_at > 0:
            accelerator.save_state(case.scratch)
            break
    accelerator.wait_for_everyone()
    torch.distributed.destroy_process_group()


def main() -> None:
    train(read_case())


if __name__ == "__main__":
    main()
