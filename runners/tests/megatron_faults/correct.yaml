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
