# Recompute and each kind of offload, with several microbatches in flight.
trainer: reference
tier: L1
config: {layers: 4, hidden: 32, heads: 4, seq: 16, vocab: 64, steps: 4, global_batch: 12, bucket_size: 4096, pp: 2, dp: 2, dist_opt: on}
matrix:
  preset: {from: _presets.yaml, only: [noisy, delayed-te, mxfp8]}
  recompute: [off, selective, full]
  offload: [activations, optimizer]
  vpp: [1, 2]
cover: 2
