# The model's options on four-way tensor parallelism, where heads and vocabulary are cut finest.
trainer: reference
tier: L1
config: {layers: 4, hidden: 32, heads: 4, seq: 16, vocab: 64, steps: 4, global_batch: 12, bucket_size: 4096, tp: 4, pp: 2}
matrix:
  preset: {from: _presets.yaml, only: [plain, llama, current-text, mxfp8-llama]}
  sp: [off, on]
