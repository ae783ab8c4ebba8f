# Wider and deeper layouts: four ranks on an axis, shared keys and values, interleaving.
trainer: reference
tier: L1
config: {layers: 4, hidden: 32, heads: 4, seq: 16, vocab: 64, steps: 4, global_batch: 12, bucket_size: 4096, overlap: on}
matrix:
  preset: {from: _presets.yaml, only: [noisy, delayed, block-straddle]}
  tp: [1, 4]
  pp: [1, 4]
  dp: [1, 2]
  sp: [off, on]
  sp_fp8_gather: [on, off]
cover: 2
include:
  - {preset: delayed, layers: 8, pp: 4, vpp: 2, recompute: full}
  - {preset: delayed, layers: 8, pp: 2, vpp: 4, dp: 2, overlap: off}
  - {preset: delayed, layers: 8, pp: 4, vpp: 2, dp: 3}
  - {preset: delayed, pp: 4, dp: 6} # fewer microbatches than stages
