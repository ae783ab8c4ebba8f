# The distributed optimizer with FP8 parameters. Small buckets give many uneven fragments, and one
# large bucket leaves most ranks with no part of a weight.
trainer: reference
tier: L1
config: {layers: 4, hidden: 32, heads: 4, seq: 16, vocab: 64, steps: 4, global_batch: 12, bucket_size: 4096, dist_opt: on, fp8_param_gather: on}
matrix:
  preset: {from: _presets.yaml, only: [delayed, current, rowwise, block-straddle, mxfp8-llama]}
  tp: [1, 2]
  pp: [1]
  dp: [3, 4]
  bucket_size: [1, 1000000]
  overlap: [off, grad+param]
cover: 2
include:
  - {preset: block-straddle, tp: 4, pp: 2, dp: 4, bucket_size: 1000, overlap: on, sp: on} # 32 ranks
  - {preset: delayed, tp: 4, pp: 2, dp: 4, bucket_size: 1000000, overlap: on}
  - {preset: mxfp8-llama, dp: 12, overlap: on, eval_first: on}
