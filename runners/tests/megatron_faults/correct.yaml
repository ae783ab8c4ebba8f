# Correct runs that look like faults unless the manifest or the probe knows why they differ.
trainer: megatron-core
tier: L2
golden: off
config: {te: 2.21.0, layers: 1, ffn: 64, steps: 2, global_batch: 2, position: rope}
matrix:
  run:
    prediction-without-fp4: {fp8: nvfp4, mtp: 1}
    gradient-cast-by-columns: {fp8: block, fp8_off_gemms: dgrad, dp: 2}
    cast-from-the-host: {numerics: native, fp8: delayed, dist_opt: on, fp8_param_gather: on, offload: optimizer, tied: off}
    faint-first-gradients: {numerics: native, fp8: delayed, mla: on, mtp: 1, tied: off, dp: 2, hidden: 128, ffn: 256, seq: 128, steps: 1, global_batch: 4}
