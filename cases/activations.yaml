# Each linear layer's input and output gradient, and their FP8 casts, against the baseline's. Rows
# are matched by sample and token, so also across sequence shards and microbatch sizes.
trainer: reference
tier: L1
config: {layers: 2, hidden: 32, heads: 4, seq: 16, vocab: 64, steps: 2, global_batch: 4, bucket_size: 4096, fp8_block: 16, activation: swiglu, capture_activations: on}
matrix:
  fp8: [off, delayed, block]
  layout:
    tensor: {tp: 2, sp: on}
    pipeline: {pp: 2, recompute: full}
    data: {dp: 2, micro_batch: 2}
