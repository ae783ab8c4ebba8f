trainer: torchtitan
tier: L2
golden: off
config: {mend_pp_loss: on}
matrix:
  fp8: [off, current, rowwise]
  <<: {dp: [1, 2], tp: [1, 2], pp: [1, 2], cp: [1, 2], fp8_param_gather: [off, on]}
  moe: {none: {}, local: {model: llama4}, ep2: {model: llama4, ep: 2}}
  recompute: [off, full]
  resume_at: [0, 2]
cover: 2
exclude: [ranks > 4]
expect:
  - {when: tp > 1 and ep > 1, fails: [replicas, quantization, update, baseline], reason: the router's gradient is not summed over TP}
  - {when: tp > 1 and dp * cp == 1, fails: [update, baseline], reason: the norms' gradients are not clipped}
  - {when: tp > 1 and fp8_param_gather, fails: [quantization, baseline], reason: each shard has its own first scale}
  - {when: pp > 1 and ep > 1, fails: [baseline, twin], reason: the pass that finds the shapes counts toward the expert bias}
