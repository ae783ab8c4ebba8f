# Statistics over chosen layers, tensors and steps, beside the overrides of precision.
trainer: reference
tier: L1
config: {layers: 4, hidden: 32, heads: 4, seq: 16, vocab: 64, steps: 4, global_batch: 12, bucket_size: 4096, inspect: on, tp: 2, dp: 2}
matrix:
  preset: {from: _presets.yaml, only: [delayed, block-straddle, gemm-off, fake-mx]}
  scope:
    all: {}
    layers: {inspect_layers: layers.0.qkv+fc2, inspect_tensors: activation+gradient}
    steps: {inspect_start: 2, inspect_freq: 2, inspect_tensors: weight}
  sp: [off, on]
cover: 2
