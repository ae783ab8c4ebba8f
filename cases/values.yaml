# The values that no other file of this tier sets, so that `fp8check list` names none.
trainer: reference
tier: L1
config: {layers: 2, hidden: 32, seq: 16, vocab: 64, steps: 3, tp: 2, sp: on, dp: 2, dist_opt: on}
matrix:
  preset:
    adam: {adam_beta1: 0.8, adam_beta2: 0.99, adam_eps: 1e-6, weight_decay: 0.3, decay_vectors: on, fake_quant: e5m2}
    narrow: {heads: 8, norm_eps: 1e-3, seed: 7, fake_quant: mxfp8_e4m3}
    forward-off: {fp8: block, fp8_block: 8, fp8_scales: fp32, fp8_off_gemms: fprop, expect_tensor_cores: on}
    wgrad-off: {fp8: delayed, current_tensors: activation, fp8_off_gemms: wgrad, inspect: on, inspect_end: 2}
  pp: [1, 2]
