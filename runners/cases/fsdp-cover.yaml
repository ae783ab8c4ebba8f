trainer: fsdp
tier: L2
golden: off
config: {steps: 3, layers: 1, dp: 2}
matrix:
  layout: {full: {sharding: full_shard}, grad: {sharding: shard_grad_op}, none: {sharding: no_shard}, hybrid: {sharding: hybrid_shard, dp: 4}}
  batches: {one: {}, two: {accum: 2}, local: {accum: 2, no_sync: on}}
  precision: [fp32, bf16]
  fp8: [off, current]
  resume_at: [0, 2]
  <<: {orig_params: [off, on], wrap_layers: [off, on], prefetch: [off, on]}
  offload: [off, on]
  recompute: [off, on]
  tied: [off, on]
cover: 2
