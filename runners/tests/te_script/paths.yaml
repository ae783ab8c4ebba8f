description: Each way in which TransformerEngine brings a weight to a GEMM. It also runs on a GPU.
trainer: ./trainer.yaml
tier: L0
compare: off
stall: 300
matrix: {fp8: [delayed, current, block, mxfp8, nvfp4], model: [layer, ops, experts]}
exclude: ["fp8 in [mxfp8, nvfp4] and model != layer"]
include:
  - {fp8: delayed, model: modules}
  - {fp8: delayed, model: tied}
  - {fp8: delayed, model: modules, optimizer: remainders, cache: on, recompute: on, margin: 2}
  - {fp8: delayed, model: modules, dp: 2, resume_at: 2}
  - {fp8: delayed, model: modules, dp: 2, reduce_amax: off}
  - {fp8: delayed, model: modules, dp: 2, fsdp: on}
  - {fp8: current, model: modules, dp: 2, fsdp: on, fp8_params: on}
  - {fp8: delayed, model: modules, fp8_params: on, optimizer: adamw}
  - {fp8: block, model: modules, fp8_params: on}
  - {fp8: delayed, model: modules, fp8_params: on}
  - {fp8: delayed, model: modules, dp: 2, inspect: statistics}
  - {fp8: mxfp8, model: modules, inspect: statistics}
  - {fp8: mxfp8, model: modules, inspect: statistics, te: "2.8.0"}
  - {fp8: delayed, model: modules, inspect: overrides}
  - {fp8: delayed, model: modules, dp: 2, fault: amax_not_reduced}
  - {fp8: delayed, model: modules, fault: margin_of_4}
  - {fp8: delayed, model: modules, fault: gradients_in_e4m3}
  - {fp8: current, model: modules, fault: gradients_in_e4m3}
  - {fp8: delayed, model: modules, fault: gradient_scales_stand_still}
  - {fp8: delayed, model: modules, fault: history_not_loaded, resume_at: 2}
  - {fp8: delayed, model: modules, fault: cached_weight_spoilt, cache: on}
  - {fp8: delayed, model: modules, fault: statistic_of_half, dp: 2, inspect: statistics}
  - {fp8: delayed, model: modules, fault: adapter_off}
  - {fp8: current, model: modules, fault: model_out_of_sight}
expect:
  - {when: "fault != 'none'", fails: [quantization, replicas, features], reason: the fault was put in}
  - {when: te == '2.8.0', fails: quantization, reason: the smallest scale is taken over the padding too}
  - when: fp8 == delayed and fp8_params and optimizer == fused
    fails: quantization
    reason: FusedAdam writes an FP8 parameter's bytes and leaves its transposed copy stale
