trainer: deepspeed
tier: L2
golden: off
config: {steps: 3, layers: 1, dp: 2}
matrix:
  zero: [0, 1, 2, 3]
  batches: {one: {}, two: {accum: 2}, marked: {accum: 2, manual_boundary: on}}
  types: {fp32: {}, bf16: {precision: bf16}, mixed: {precision: bf16, fp32_gradients: on}}
  buckets: {large: {}, small: {bucket: 1000, overlap: on}, loose: {contiguous_gradients: off, reduce_scatter: off, round_robin: on}}
  <<: {zero_init: [off, on], offload: [off, on], recompute: [off, on], tied: [off, on]}
  fp8: [off, current]
  resume_at: [0, 2]
cover: 2
include: [{zero: 2, offload: on, accum: 4}] # a microbatch that is neither the first nor the last
expect: [{when: zero == 0 and precision == bf16, fails: [replicas, quantization, baseline], reason: an idle step decays the masters}]
