# Each recipe with and without the weight cache and the FP8 all-gather.
trainer: reference
tier: L1
config: {layers: 4, hidden: 32, heads: 4, seq: 16, vocab: 64, steps: 4, global_batch: 12, bucket_size: 4096, tp: 2, sp: on, pp: 2}
matrix:
  preset: {from: _presets.yaml, only: [delayed-margin, current-pow2, rowwise-llama, block, mxfp8]}
  fp8_weight_cache: [on, off]
  sp_fp8_gather: [on, off]
  recompute: [off, full]
cover: 2
