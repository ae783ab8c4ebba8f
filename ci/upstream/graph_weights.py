"""In a pipeline, Megatron's CUDA graphs stop casting the weights after the first replayed step.

One flag tells all graphs whether to cast. Each microbatch has a graph of its own, which writes the
flag only if it differs from what that graph wrote last, and so never again.
"""

from __future__ import annotations

from unittest import mock

import no_gpu

no_gpu.pretend()
no_gpu.mock_kernels()

from megatron.core.transformer import cuda_graphs
from transformer_engine.pytorch.quantization import FP8GlobalStateManager


def runner() -> mock.Mock:
    """Of a stage's first layer, after capture."""
    return mock.Mock(
        status=cuda_graphs._GraphStatus.FWD_READY,
        fwd_graph_input_surface=(),
        fp8_param_cache_updated=None,
        use_stream=False,
    )


def casts_in_each_step(of_microbatch: list[mock.Mock]) -> list[bool]:
    casts = []
    for _ in range(3):
        for index, each in enumerate(of_microbatch):
            cuda_graphs._CudagraphReplayNode.forward(mock.Mock(), each, index == 0)
            if index == 0:
                state = FP8GlobalStateManager.quantization_state
                casts.append(not state.skip_fp8_weight_update_tensor.item())
    return casts


def shows_bug() -> bool:
    FP8GlobalStateManager.get_fp8_recipe = mock.Mock()  # any but delayed scaling
    alone, staged = casts_in_each_step([runner()] * 2), casts_in_each_step([runner(), runner()])
    print(f"steps that cast: {alone} with one graph, and {staged} with one for each microbatch")
    return all(alone) and not all(staged)


no_gpu.reproduce(shows_bug)
