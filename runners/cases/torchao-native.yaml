# bf16 and, on a GPU, the FP8 tensor cores. For goldens, record them on your own platform.
trainer: torchao
tier: L1
golden: off
config: {numerics: native}
matrix:
  fp8: [current, rowwise]
  tp: [1, 2, 4]
include:
  - {fp8: current, tp: 2, dp: 2}
  - {fp8: current, dp: 2, fp8_param_gather: on}
