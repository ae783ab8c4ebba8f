"""With MTP and tied embeddings, the last stage has a trainable head weight that nothing reads."""

from __future__ import annotations

import no_gpu
import torch

no_gpu.pretend()
no_gpu.hide_transformer_engine()

from megatron.core import parallel_state
from megatron.core.models.gpt import GPTModel, gpt_layer_specs
from megatron.core.transformer.transformer_config import TransformerConfig


def shows_bug() -> bool:
    parallel_state.initialize_model_parallel(1, 2)
    is_last = parallel_state.is_pipeline_last_stage()
    config = TransformerConfig(
        num_layers=2,
        hidden_size=16,
        num_attention_heads=2,
        mtp_num_layers=1,
        pipeline_model_parallel_size=2,
        pipeline_dtype=torch.float32,
        use_cpu_initialization=True,
    )
    layers = gpt_layer_specs.get_gpt_decoder_block_spec(config, False)
    model = GPTModel(
        config,
        layers,
        vocab_size=32,
        max_sequence_length=8,
        pre_process=not is_last,
        post_process=is_last,
        share_embeddings_and_output_weights=True,
        mtp_block_spec=gpt_layer_specs.get_gpt_mtp_block_spec(config, layers, False),
    )
    if not is_last or model.output_layer.weight is None:
        return False
    is_read = model.shared_embedding_or_output_weight() is model.output_layer.weight
    print(f"output_layer.weight is trainable; the head reads it: {is_read}")
    return not is_read


no_gpu.reproduce(shows_bug, ranks=2)
