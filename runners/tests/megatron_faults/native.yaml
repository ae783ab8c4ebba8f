# Each row but the first has a fault that a loss curve would not show.
trainer: ./trainer.yaml
tier: L2
golden: off
config: {numerics: native, te: on, layers: 2, hidden: 256, seq: 128, steps: 3, global_batch: 2}
include:
  - {fault: none, fp8: current, tp: 2, sp: on}
  - {fault: amax_not_reduced, fp8: delayed, dp: 2}
  - {fault: margin_of_4, fp8: delayed}
  - {fault: gradients_in_e4m3, fp8: delayed}
  - {fault: gradient_scales_stand_still, fp8: delayed}
  - {fault: gathered_with_own_scale, fp8: current, tp: 2, sp: on}
  - {fault: stages_5_percent, fp8: current, tp: 2, sp: on, pp: 2}
  - {fault: stages_1_percent, fp8: current, pp: 2}
  - {fault: one_gradient_3_percent, fp8: current, tp: 2, sp: on}
  - {fault: one_layer_without_fp8_parameters, fp8: current, dist_opt: on, fp8_param_gather: on, hidden: 64}
  - {fault: fp8_parameters_in_a_bf16_layer, fp8: current, dist_opt: on, fp8_param_gather: on, hidden: 64, bf16_last_layers: 1}
  - {fault: gemm_1_percent, fp8: current}
