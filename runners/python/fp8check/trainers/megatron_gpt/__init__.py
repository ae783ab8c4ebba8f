"""Trains megatron-core's GPT with its own layers, schedules, buffers, optimizers and checkpoints.

The loop makes the calls that Megatron-LM's `train` makes, in the same order.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any

import torch
from megatron.core import parallel_state, tensor_parallel
from megatron.core.distributed import DistributedDataParallel
from megatron.core.distributed.fsdp.mcore_fsdp_adapter import FullyShardedDataParallel
from megatron.core.enums import ModelType
from megatron.core.models.gpt import GPTModel
from megatron.core.models.gpt.gpt_layer_specs import (
    get_gpt_decoder_block_spec,
    get_gpt_mtp_block_spec,
)
from megatron.core.optimizer import get_megatron_optimizer
from megatron.core.pipeline_parallel import get_forward_backward_func
from megatron.core.transformer.module import Float16Module

from fp8check.trainers import megatron_inspect
from fp8check.trainers.common import microbatches, run_case
from fp8check.trainers.megatron_gpt import checkpoints
from fp8check.trainers.megatron_gpt.config import (
    buffer_config,
    gathers_through_gradients,
    model_config,
    optimizer_config,
    overlaps,
    uses_te,
)

_Loss = tuple[torch.Tensor, torch.Tensor, dict[str, torch.Tensor]]

_EVALUATION_BATCH = 0  # steps count from 1


class Trainer:
    def __init__(self, case: SimpleNamespace, device: torch.device) -> None:
        self._case, self._device = case, device
        self._config = config = model_config(case)
        self._chunks = [self._build_chunk(chunk) for chunk in range(case.vpp)]
        self._optimizer = get_megatron_optimizer(optimizer_config(case), self._chunks)
        config.grad_scale_func = self._optimizer.scale_loss
        if self._chunks[0].ddp_config.overlap_grad_reduce:  # Megatron-FSDP turns it on itself
            no_sync = [chunk.no_sync for chunk in self._chunks]
            config.no_sync_func = no_sync if case.vpp > 1 else no_sync[0]

    def train(self, first: int, last: int) -> None:
        """Gathers start only after an update, as the weights are whole until then."""
        self._gather_in_forward(False)
        has_updated = False
        for step in range(first, last + 1):
            for chunk in self._chunks:
                chunk.zero_grad_buffer()
            self._optimizer.zero_grad()
            if has_updated:
                self._stage_parameters()
            self._run_schedule(step, forward_only=False)
            updated, *_ = self._optimizer.step()
            if updated and not has_updated:
                self._gather_in_forward(True)
                has_updated = True
            if step == self._case.eval_at:
                with self._whole_weights(has_updated):
                    self._evaluate()
        if self._case.phase == "save":
            with self._whole_weights(has_updated):
                checkpoints.save(self._case, self._chunks, self._optimizer)

    def load(self) -> None:
        checkpoints.load(self._case, self._chunks, self._optimizer)

    def _build_chunk(self, chunk: int) -> Any:
        case, config = self._case, self._config
        stage = chunk if case.vpp > 1 else None
        place = {"ignore_virtual": case.vpp == 1, "vp_stage": stage}
        layers = get_gpt_decoder_block_spec(
            config, uses_te(case), normalization=config.normalization, vp_stage=stage
        )
        model = GPTModel(
            config,
            layers,
            vocab_size=math.ceil(case.vocab / case.pad_vocab) * case.pad_vocab,
            max_sequence_length=case.seq,
            pre_process=parallel_state.is_pipeline_first_stage(**place),
            post_process=parallel_state.is_pipeline_last_stage(**place),
            share_embeddings_and_output_weights=case.tied,
            position_embedding_type="rope" if case.position == "rope" else "learned_absolute",
            mtp_block_spec=get_gpt_mtp_block_spec(config, layers, True, stage)
            if case.mtp
            else None,
            vp_stage=stage,
        ).to(self._device)
        model.model_type = ModelType.encoder_or_decoder
        for parameter in model.parameters():
            tensor_parallel.set_defaults_if_not_set_tensor_model_parallel_attributes(parameter)
        wrapper = FullyShardedDataParallel if case.fsdp else DistributedDataParallel
        return wrapper(config, buffer_config(case), Float16Module(config, model))

    def _gather_in_forward(self, on: bool, *, gather_now: bool = False) -> None:
        if overlaps(self._case, "param") and not self._case.fsdp:
            for chunk in self._chunks:
                if on:
                    chunk.enable_forward_pre_hook()
                else:
                    chunk.disable_forward_pre_hook(param_sync=gather_now)

    def _stage_parameters(self) -> None:
        if gathers_through_gradients(self._case) and overlaps(self._case, "param"):
            for optimizer in self._optimizer.chained_optimizers:
                optimizer._copy_main_params_to_param_buffer()

    @contextlib.contextmanager
    def _whole_weights(self, has_updated: bool) -> Iterator[None]:
        if has_updated:
            self._gather_in_forward(False, gather_now=True)
        yield
        if has_updated:
            self._gather_in_forward(True)

    def _evaluate(self) -> None:
        for chunk in self._chunks:
            chunk.eval()
        with torch.no_grad():
            self._run_schedule(_EVALUATION_BATCH, forward_only=True)
        for chunk in self._chunks:
            chunk.train()

    def _run_schedule(self, batch: int, *, forward_only: bool) -> None:
        batches = microbatches(self._case, batch, parallel_state.get_data_parallel_rank())
        get_forward_backward_func()(
            forward_step_func=self._forward,
            data_iterator=[iter(batches) for _ in self._chunks],
            model=self._chunks,
            num_microbatches=len(batches),
            seq_length=self._case.seq,
            micro_batch_size=self._case.micro_batch,
            forward_only=forward_only,
        )

    def _forward(
        self, batches: Iterator[torch.Tensor], model: Any, return_schedule_plan: bool = False
    ) -> tuple[Any, Callable[[torch.Tensor], _Loss]]:
        tokens = next(batches).to(self._device)
        positions = _own_positions(self._case).to(self._device)
        inputs, labels = tokens[:, positions], tokens[:, positions + 1]
        # TransformerEngine's attention is causal by itself.
        future = None if uses_te(self._case) else positions > positions[None, None, :, None]
        run = model.build_schedule_plan if return_schedule_plan else model
        return run(inputs, positions.expand_as(inputs), future, labels=labels), _summed_loss


def _own_positions(case: SimpleNamespace) -> torch.Tensor:
    """A context-parallel rank has an early and a late chunk, which evens out causal attention."""
    if case.cp == 1:
        return torch.arange(case.seq)
    rank = parallel_state.get_context_parallel_rank()
    return torch.arange(case.seq).view(2 * case.cp, -1)[[rank, -1 - rank]].flatten()


def _summed_loss(token_losses: torch.Tensor) -> _Loss:
    total = token_losses.float().sum()
    count = torch.tensor(token_losses.numel(), dtype=torch.int, device=total.device)
    return total, count, {"lm loss": total.detach() / count}


def _start_user_buffers(case: SimpleNamespace) -> None:
    from transformer_engine.pytorch.module import base

    modes = base.UserBufferQuantizationMode
    in_fp8 = case.fp8 != "off"
    in_bf16 = not in_fp8 or case.bf16_first_layers + case.bf16_last_layers > 0
    base.initialize_ub(
        shape=[case.seq * case.micro_batch // case.cp, case.hidden],
        tp_size=case.tp,
        quantization_modes=[modes.FP8] * in_fp8 + [modes.NONE] * in_bf16,
        dtype=torch.float16 if case.fp16 else torch.bfloat16,
        bootstrap_backend=case.transport,
    )


def train(case: SimpleNamespace, device: torch.device) -> None:
    parallel_state.initialize_model_parallel(
        case.tp,
        case.pp,
        case.vpp if case.vpp > 1 else None,
        context_parallel_size=case.cp,
        expert_model_parallel_size=case.ep,
    )
    graphed = case.cuda_graphs != "off"
    tensor_parallel.model_parallel_cuda_manual_seed(case.seed + 1, te_rng_tracker=graphed)
    torch.manual_seed(case.seed + 1)
    if overlaps(case, "tp"):
        _start_user_buffers(case)
    megatron_inspect.start(case)
    trainer = Trainer(case, device)
    if case.phase == "resume":
        trainer.load()
    trainer.train(
        first=case.resume_at + 1 if case.phase == "resume" else 1,
        last=case.resume_at if case.phase == "save" else case.steps,
    )


def main() -> None:
    run_case(train)
