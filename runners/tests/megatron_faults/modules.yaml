# One module's result, or the gradient that it passes back, is a quarter too large.
trainer: ./trainer.yaml
tier: L2
golden: off
config: {fault: in_module, te: on, layers: 2, steps: 1, global_batch: 2}
include:
  - {module: 0.self_attention.linear_qkv, direction: forward, tp: 2, fp8: delayed}
  - {module: 1.self_attention.core_attention, direction: backward, tp: 2, sp: on}
  - {module: 1.self_attention.linear_proj, direction: forward, dp: 2, fp8: current}
  - {module: 0.mlp.linear_fc1, direction: backward, pp: 2, fp8: block}
  - {module: 1.mlp.linear_fc2, direction: backward, cp: 2}
  - {module: 1.pre_mlp_layernorm, direction: forward, experts: 4, dp: 2, ep: 2}
  - {module: 1.self_attention.linear_qkv, direction: backward, tp: 2, sp: on, fp8: current, numerics: native}
  - {module: 0.self_attention.core_attention, direction: forward, cp: 2, numerics: native}
  - {module: 0.self_attention.linear_proj, direction: backward, pp: 2, fp8: delayed, numerics: native}
  - {module: 1.mlp.linear_fc1, direction: forward, dp: 2, fp8: block, numerics: native}
  - {module: 0.mlp.linear_fc2, direction: forward, tp: 2, fp8: current, numerics: native}
  - {module: 0.mlp.router, direction: backward, experts: 4, dp: 2, ep: 2, numerics: native}
