"""Records the tokens, the labels, each layer's input and each router's logits, token by token.

Which samples a microbatch holds is up to the data loader. The probe's `samples: interleaved` says
that they are dealt as Megatron-LM deals them: microbatches in turn to the data-parallel ranks.
"""

from __future__ import annotations

import inspect
import re
from collections import Counter
from typing import Any

import torch

from fp8check.patching import Arguments, Function, wrap_when_imported
from fp8check.placement import Placement
from fp8check.probe import routes
from fp8check.probe.layout import Piece
from fp8check.probe.recomputation import is_recomputing
from fp8check.probe.session import Probe
from fp8check.probe.source import Source

_MODEL = "megatron.core.models.gpt.gpt_model"
_LAYER = "megatron.core.transformer.transformer_layer"
_ROUTER = "megatron.core.transformer.moe.router"
_EXCERPT_FEATURES = 16


class Activations:
    def __init__(self, probe: Probe) -> None:
        self._probe = probe
        self._microbatches: Counter[str] = Counter()  # seen so far in this step, by name
        self._repeats: Counter[str] = Counter()  # of those, how many were recomputed
        followed = probe.require_settings().routes
        self._routes = routes.Routes(followed) if followed else None

    def install(self) -> None:
        wrap_when_imported(_MODEL, "GPTModel._preprocess", self._before(self._capture_tokens))
        wrap_when_imported(_MODEL, "GPTModel._postprocess", self._before(self._capture_labels))
        wrap_when_imported(_ROUTER, "Router.gating", self._gating)
        wrap_when_imported(
            _LAYER, "TransformerLayer._forward_attention", self._before(self._capture_input)
        )

    def start_step(self) -> None:
        self._microbatches.clear()
        self._repeats.clear()

    def _gating(self, original: Function, router: Any, /, *args: Any, **kwargs: Any) -> Any:
        logits, source = original(router, *args, **kwargs), self._probe.source
        if not (router.training and self._probe.is_capturing and logits.dim() == 3):
            return logits
        if source is None or router.weight not in source.layout:
            return logits
        module = source.layout[router.weight][0].name.rpartition(".")[0]
        name, is_split = module + routes.SUFFIX, router.config.sequence_parallel
        with self._probe.working():
            if not is_recomputing():
                turn = self._microbatches[name]
                self._write("activation", name, logits, module, is_split=is_split)
            else:
                turn = self._repeats[name]
                self._repeats[name] += 1
            rows = token_rows(len(logits), logits.shape[1], turn, is_split=is_split)
            theirs = self._routes.of(self._probe.step, name, rows) if self._routes else None
        if theirs is None:
            return logits
        return theirs.to(logits).view_as(logits) + (logits - logits.detach())

    def _before(self, capture: Function) -> Function:
        def wrapper(original: Function, module: Any, /, *args: Any, **kwargs: Any) -> Any:
            if module.training and not is_recomputing() and self._probe.is_capturing:
                call = inspect.signature(original).bind(module, *args, **kwargs).arguments
                if "args" in call:  # a mixin of 0.21's layer passes its arguments through
                    call = {"hidden_states": args[0], **kwargs}
                if call.get("packed_seq_params") is None:
                    with self._probe.working():
                        capture(self._probe.source, module, call)
            return original(module, *args, **kwargs)

        return wrapper

    def _capture_tokens(self, source: Source, model: Any, call: Arguments) -> None:
        if model.pre_process and call["input_ids"] is not None and model in source.modules:
            tokens = call["input_ids"].T[:, :, None]
            self._write("input", "tokens", tokens, "embedding.word_embeddings", is_split=False)

    def _capture_labels(self, source: Source, model: Any, call: Arguments) -> None:
        for name in ("labels", "loss_mask"):
            if model.post_process and call.get(name) is not None and model in source.modules:
                values = call[name].T[:, :, None]
                self._write("input", name, values, "output_layer", is_split=False)

    def _capture_input(self, source: Source, layer: Any, call: Arguments) -> None:
        """TransformerEngine's first linear layer holds the norm that comes before it."""
        attention = getattr(layer.self_attention, "linear_qkv", layer.self_attention)
        weights = [*layer.input_layernorm.parameters(), *attention.parameters()]
        if weights and weights[0] in source.layout:
            module = source.layout[weights[0]][0].name.rpartition(".")[0]
            name = re.sub(r"\.(input_layernorm|self_attention).*", ".input", module)
            is_split = layer.config.sequence_parallel
            values = call["hidden_states"]
            # By the size of a whole sample, which no layout changes.
            tokens = len(values) * _sequence_share(is_split)[0] * layer.config.context_parallel_size
            if tokens * values.shape[-1] > self._probe.require_settings().largest_whole:
                values = values[..., :: max(values.shape[-1] // _EXCERPT_FEATURES, 1)]
            self._write("activation", name, values, module, is_split=is_split)

    def _write(
        self, role: str, name: str, values: torch.Tensor, module: str, *, is_split: bool
    ) -> None:
        """`values` are [this rank's tokens, micro_batch, features]."""
        from megatron.core import parallel_state

        context = parallel_state.get_context_parallel_group()
        splits, split = _sequence_share(is_split)
        length, samples, features = values.shape
        shards, shard = context.size() * splits, context.rank() * splits + split
        own = self._microbatches[name]
        self._microbatches[name] += 1
        rows = token_rows(length, samples, own, is_split=is_split)

        size = (length * samples, features)
        place = Placement(name, (size[0] * shards, features), (size[0] * shard, 0), size)
        piece = Piece(place, values.reshape(size))
        self._probe.capture(role, [piece], module=module, microbatch=_in_batch(own), rows=rows)


def token_rows(length: int, samples: int, microbatch: int, *, is_split: bool) -> torch.Tensor:
    """The sample and token of each row of [length, samples, ...], in one of this rank's turns."""
    from megatron.core import parallel_state

    context = parallel_state.get_context_parallel_group()
    splits, split = _sequence_share(is_split)
    tokens = torch.arange(length * splits * context.size())
    if context.size() > 1:  # each rank has an early and a late chunk
        tokens = tokens.view(2 * context.size(), -1)[[context.rank(), -1 - context.rank()]]
    numbers = _in_batch(microbatch) * samples + torch.arange(samples)
    rows: torch.Tensor = torch.cartesian_prod(tokens.reshape(splits, length)[split], numbers)
    return rows.flip(1)


def _sequence_share(is_split: bool) -> tuple[int, int]:
    from megatron.core import parallel_state

    tensor = parallel_state.get_tensor_model_parallel_group()
    return (tensor.size(), tensor.rank()) if is_split else (1, 0)


def _in_batch(microbatch: int) -> int:
    from megatron.core import parallel_state

    data = parallel_state.get_data_parallel_group()
    return int(microbatch * data.size() + data.rank())
