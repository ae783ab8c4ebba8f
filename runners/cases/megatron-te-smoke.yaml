# megatron-core on TransformerEngine's own Python, with its kernels emulated: no GPU is needed.
trainer: megatron-core
tier: L0
config: {te: 2.21.0, layers: 2, seq: 64, steps: 3, global_batch: 2, sp: on, dist_opt: on}
matrix:
  tp: [1, 2]
  pp: [1, 2]
  dp: [1, 2]
  fp8: [delayed, current, block, mxfp8, nvfp4, off]
  overlap: [off, on]
cover: 3
exclude: [ranks > 4]
include:
  - {tp: 2, pp: 1, dp: 1, fp8: mxfp8, overlap: on, seq: 256} # the least that user buffers carry in MXFP8
