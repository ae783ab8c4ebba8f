"""A pipeline's first pass, on zeros, counts toward the load by which the expert bias is updated."""

from __future__ import annotations

import no_gpu
import torch
from torch.distributed.pipelining import PipelineStage, ScheduleGPipe
from torchtitan.models.moe import MoE, MoEArgs

_TOKENS = 16


def shows_bug() -> bool:
    count = torch.histc
    vars(torch)["histc"] = lambda values, **bins: count(values.float(), **bins).long()  # on a CPU
    options = MoEArgs(num_experts=4, num_shared_experts=0, top_k=1, use_grouped_mm=False)
    experts = MoE(options, dim=8, hidden_dim=8)
    with torch.no_grad():
        experts.init_weights(0.02, torch.device("cpu"))
    experts.experts.forward = lambda values, _: values  # their kernels play no part
    stage = PipelineStage(experts, 0, 1, torch.device("cpu"))
    schedule = ScheduleGPipe(stage, 1, lambda output, _: output.sum())
    schedule.step(torch.randn(1, _TOKENS, 8), target=torch.zeros(1))
    counted = int(experts.tokens_per_expert.sum())
    print(f"{counted} tokens were counted, of {_TOKENS}")
    return counted != _TOKENS


no_gpu.reproduce(shows_bug)
