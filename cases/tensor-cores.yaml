# Shapes for which an H100 has FP8 kernels, so that on a GPU no GEMM may be emulated.
trainer: reference
tier: L2
config: {layers: 2, hidden: 256, heads: 4, seq: 128, vocab: 128, steps: 3, global_batch: 2, numerics: native, expect_tensor_cores: on}
matrix:
  fp8: [delayed, current, rowwise, block]
  layout:
    single: {}
    tensor: {tp: 2, sp: on, overlap: on}
    gather: {dp: 2, dist_opt: on, fp8_param_gather: on}
golden: off
