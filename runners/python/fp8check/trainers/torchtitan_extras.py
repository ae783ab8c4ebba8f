"""What torchtitan's package lacks for a quick run offline: a tiny model, data and a tokenizer.

torchtitan imports this through its own `--experimental.custom_import`.
"""

from __future__ import annotations

import copy
import dataclasses
import random
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from datasets import Dataset
from torchtitan.components.tokenizer import BaseTokenizer
from torchtitan.hf_datasets import DatasetConfig, text_datasets
from torchtitan.protocols.train_spec import get_train_spec, register_train_spec

from fp8check.trainers.common import read_case

_DOCUMENTS = 200


def _tiny_flavor(case: SimpleNamespace, debug_flavor: Any) -> Any:
    sizes = {"dim": case.hidden, "n_layers": case.layers, "n_heads": case.heads}
    sizes |= {"n_kv_heads": case.kv_heads, "vocab_size": case.vocab, "multiple_of": 64}
    flavor = dataclasses.replace(copy.deepcopy(debug_flavor), **sizes)
    if case.model == "llama4":
        flavor.moe_args.num_experts, flavor.moe_args.top_k = case.experts, case.topk
        flavor.moe_args.use_grouped_mm = case.numerics == "native"  # it has no float64 form
    return flavor


def _documents(case: SimpleNamespace) -> Dataset:
    """Each counts upwards by its own stride, which a model can learn."""
    generator, words = random.Random(case.seed), case.vocab - 1
    texts = []
    for _ in range(_DOCUMENTS):
        start, stride, length = (1 + int(generator.random() * n) for n in (words, 3, 2 * case.seq))
        texts.append(" ".join(str((start + stride * at) % words) for at in range(length)))
    return Dataset.from_dict({"text": texts})


class _Numbers(BaseTokenizer):  # type: ignore[misc]
    """Each word is the number of its token, and the last token ends a document."""

    def __init__(self, vocab: int) -> None:
        self.eos_id = vocab - 1

    def encode(self, text: str, **_: object) -> list[int]:
        return [*map(int, text.split()), self.eos_id]

    def decode(self, tokens: list[int], **_: object) -> str:
        return " ".join(map(str, tokens))

    def get_vocab_size(self) -> int:
        return self.eos_id + 1


def _with_mean_under_pp(build_loss: Callable[..., Any], tokens: int) -> Callable[..., Any]:
    """torchtitan 0.2.2 divides the loss by the count of tokens only where there is no pipeline."""

    def build(job_config: Any, **kwargs: Any) -> Any:
        loss = build_loss(job_config, **kwargs)
        if job_config.parallelism.pipeline_parallel_degree == 1:
            return loss
        return lambda *arguments: loss(*arguments) / tokens

    return build


def _register(case: SimpleNamespace) -> None:
    spec = get_train_spec(case.model)
    if case.flavor == "tiny":
        spec.model_args = {"tiny": _tiny_flavor(case, spec.model_args["debugmodel"])}
    if case.mend_pp_loss:
        spec.build_loss_fn = _with_mean_under_pp(spec.build_loss_fn, case.global_batch * case.seq)
    spec.build_tokenizer_fn = lambda _: _Numbers(case.vocab)
    register_train_spec(case.model, spec)
    text_datasets.DATASETS["counting"] = DatasetConfig(
        "memory", lambda _: _documents(case), lambda document: document["text"]
    )


_register(read_case())
