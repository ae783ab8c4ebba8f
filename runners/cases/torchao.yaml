trainer: torchao
tier: L1
matrix:
  fp8: [off, current, rowwise, rowwise_gw_hp]
  tp: [1, 2]
  dp: [1, 2]
  fp8_param_gather: [off, on]
include:
  - {fp8: rowwise, tp: 4}
  - {fp8: current, dp: 2, fp8_param_gather: on, precompute_scales: off}
  - {fp8: current, tp: 2, dp: 2, fp8_param_gather: on, precompute_scales: off}
expect:
  - when: tp > 1 and not precompute_scales
    fails: [quantization, baseline, golden]
    reason: >-
      without precomputed scales, torchao's FP8 all-gather reduces a weight's amax over the FSDP
      ranks only, so each tensor-parallel shard gets its own scale
