trainer: lightning
tier: L2
golden: off
config: {steps: 3, layers: 1, dp: 2}
matrix:
  layout: {ddp: {strategy: ddp}, fsdp1: {strategy: fsdp}, fsdp2: {strategy: model_parallel},
           tp: {strategy: model_parallel, tp: 2, dp: 1}, zero2: {strategy: zero2}}
  clipping: {none: {clip: 0}, norm: {}, value: {clip_by: value}}
  precision: [fp32, bf16]
  fp8: [off, current]
  accum: [1, 2]
  recompute: [off, on]
  resume_at: [0, 2]
cover: 2
expect: [{when: strategy == zero2 and accum > 1, fails: baseline, reason: Lightning and DeepSpeed each divide the loss by accum}]
