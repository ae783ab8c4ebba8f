"""Trains a small Llama with Transformers' Trainer."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

import torch
import transformers

from fp8check.trainers import small_gpt
from fp8check.trainers.common import read_case


def examples(case: SimpleNamespace) -> list[dict[str, torch.Tensor]]:
    """With `padded`, samples have different numbers of labels, so a mean of means is wrong."""
    rows = []
    for index, tokens in enumerate(small_gpt.Samples(case).tokens[:, :-1]):
        is_padding = torch.arange(case.seq) >= case.seq - case.padded * (index * 5 % (case.seq - 1))
        rows.append({"input_ids": tokens, "labels": tokens.masked_fill(is_padding, -100)})
    return rows[: case.epoch * case.global_batch or None]


def make_model(case: SimpleNamespace) -> torch.nn.Module:
    config = transformers.LlamaConfig(
        vocab_size=case.vocab,
        hidden_size=case.hidden,
        intermediate_size=2 * case.hidden,
        num_hidden_layers=case.layers,
        num_attention_heads=case.heads,
        max_position_embeddings=case.seq,
        attention_dropout=case.dropout,
        tie_word_embeddings=case.tied,
        use_cache=False,
    )
    transformers.set_seed(case.seed)
    model: torch.nn.Module = transformers.AutoModelForCausalLM.from_config(config)
    return model


def arguments(case: SimpleNamespace) -> Any:
    """FP8 comes from the manifest's variables, as it would from `accelerate launch`."""
    options: dict[str, Any] = {}
    if case.wrapper.startswith("zero"):
        automatic = {"gradient_clipping": "auto", "bf16": {"enabled": "auto"}}
        options["deepspeed"] = small_gpt.zero_config(int(case.wrapper[-1])) | automatic
    elif case.wrapper != "ddp":
        options["fsdp"] = "full_shard auto_wrap"
        options["fsdp_config"] = {"version": int(case.wrapper[-1])}
    if case.recompute:
        options["gradient_checkpointing"] = True
    if "average_tokens_across_devices" in transformers.TrainingArguments.__dataclass_fields__:
        options["average_tokens_across_devices"] = True
    return transformers.TrainingArguments(
        output_dir=case.scratch,
        max_steps=case.steps,
        per_device_train_batch_size=small_gpt.micro_batch(case),
        gradient_accumulation_steps=case.accum,
        learning_rate=case.lr,
        weight_decay=0.1,
        max_grad_norm=case.clip,
        bf16=case.precision == "bf16" and case.fp8 == "off",
        fp16=case.precision == "fp16",
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
        seed=case.seed,
        **options,
    )


def train(case: SimpleNamespace) -> None:
    class Stop(transformers.TrainerCallback):  # type: ignore[misc]
        def on_step_end(self, args: Any, state: Any, control: Any, **_: object) -> None:
            if state.global_step == case.save_at:
                control.should_save = control.should_training_stop = True

    settings = arguments(case)  # before the model, which ZeRO-3 partitions as it is made
    trainer = transformers.Trainer(
        model=make_model(case), args=settings, train_dataset=examples(case), callbacks=[Stop()]
    )
    trainer.train(resume_from_checkpoint=case.load or None)
    trainer.accelerator.wait_for_everyone()
    torch.distributed.destroy_process_group()


def main() -> None:
    train(read_case())


if __name__ == "__main__":
    main()
