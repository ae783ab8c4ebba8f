# Correct configurations in `native`, from which `explore` draws to count false alarms. See docs/detection.md.
trainer: megatron-core
tier: L2
golden: off
config: {numerics: native, te: on, layers: 2, global_batch: 2, bucket_size: 20000, loss_scale: 1024}
matrix:
  fp8: [off, delayed, current, block]
  hidden: [64, 128]
  seq: [64, 128]
  steps: [1, 2, 3]
  model:
    gpt: {}
    llama: {norm: rmsnorm, activation: swiglu, position: rope, bias: off, tied: off, kv_heads: 2}
  tensor: {from: _megatron-options.yaml, only: [none, tp2, tp2-sp]}
  pipeline: {from: _megatron-options.yaml, only: [none, pp2]}
  context: {from: _megatron-options.yaml, only: [none, ring, all-to-all]}
  dp: [1, 2]
  moe: {from: _megatron-options.yaml, only: [none, sequential, grouped]}
  dispatch: {from: _megatron-options.yaml, only: [none, ep2]}
  dist_opt: [off, on]
  overlap: [off, grad, grad+param]
  fp8_param_gather: [off, on]
  recompute: [off, selective, full]
  fp16: [off, on]
cover: 1
exclude:
  - ranks > 4
  - grouped_gemm and tp > 1 # grouped-norm, in megatron-bugs.yaml
  - fp16 and fp8 == block and fp8_param_gather # TransformerEngine's kernel refuses fp16
