"""Trains a small decoder with Lightning's Trainer."""

from __future__ import annotations

import os
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import lightning
import torch
from lightning.pytorch import strategies
from lightning.pytorch.plugins.environments import TorchElasticEnvironment
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.utils.data import DataLoader

from fp8check.trainers import small_gpt
from fp8check.trainers.common import read_case

_PRECISIONS = {"fp32": "32-true", "bf16": "bf16-mixed", "fp16": "16-mixed"}


class Module(lightning.LightningModule):  # type: ignore[misc]
    def __init__(self, case: SimpleNamespace) -> None:
        super().__init__()
        self.case = case
        self.model = small_gpt.make_model(case)
        if case.strategy != "model_parallel":
            small_gpt.with_recomputation(case, self.model)

    def configure_model(self) -> None:
        if self.case.strategy != "model_parallel":
            return
        for layer in self.model.layers if self.case.tp > 1 else ():
            styles: dict[str, Any] = {name: RowwiseParallel() for name in ("out", "down")}
            styles |= {name: ColwiseParallel() for name in ("query", "key", "value", "gate", "up")}
            parallelize_module(layer, self.device_mesh["tensor_parallel"], styles)
        for layer in small_gpt.with_recomputation(self.case, self.model).layers:
            fully_shard(layer, mesh=self.device_mesh["data_parallel"])
        fully_shard(self.model, mesh=self.device_mesh["data_parallel"])

    def training_step(self, tokens: torch.Tensor, _: int) -> torch.Tensor:
        return small_gpt.loss_of(self.model, tokens)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return small_gpt.make_optimizer(self.case, self)

    def train_dataloader(self) -> DataLoader[torch.Tensor]:
        """Each epoch is one step, since Lightning does not resume in the middle of one."""
        first = self.current_epoch * self.case.global_batch
        samples = small_gpt.Samples(self.case)
        own = torch.utils.data.Subset(samples, range(first, first + self.case.global_batch))
        return DataLoader(own, small_gpt.micro_batch(self.case))


def strategy_of(case: SimpleNamespace) -> Any:
    if case.strategy == "fsdp":
        return strategies.FSDPStrategy(auto_wrap_policy={small_gpt.layer_class(case)})
    if case.strategy == "model_parallel":
        return strategies.ModelParallelStrategy(case.dp, case.tp)
    if case.strategy.startswith("zero"):
        sizes = dict.fromkeys(("allgather_bucket_size", "reduce_bucket_size"), small_gpt.BUCKET)
        return strategies.DeepSpeedStrategy(stage=int(case.strategy[-1]), **sizes)
    return "ddp" if case.strategy == "ddp" else "auto"


def train(case: SimpleNamespace) -> None:
    devices = int(os.environ["LOCAL_WORLD_SIZE"])
    trainer = lightning.Trainer(
        accelerator="cuda",
        devices=devices,
        num_nodes=case.dp * case.tp // devices,
        strategy=strategy_of(case),
        plugins=[TorchElasticEnvironment()],
        precision=_PRECISIONS[case.precision],
        max_epochs=case.save_at or case.steps,
        reload_dataloaders_every_n_epochs=1,
        accumulate_grad_batches=case.accum,
        gradient_clip_val=case.clip_value if case.clip_by == "value" else case.clip,
        gradient_clip_algorithm=case.clip_by,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    checkpoint = Path(case.scratch) / "last.ckpt"
    trainer.fit(Module(case), ckpt_path=checkpoint if case.load else None)
    if case.save_at:
        trainer.save_checkpoint(checkpoint)
    trainer.strategy.barrier()


def main() -> None:
    train(read_case())


if __name__ == "__main__":
    main()
