# Correct runs. One weight's scale moves by an ulp in the first, and the second's shards are uneven.
trainer: megatron-core
tier: L2
golden: off
config: {te: 2.21.0, fp8: current, ffn: 64, position: rope, steps: 3, global_batch: 4, resume_at: 2, dist_opt: on, fp8_param_gather: on}
include: [{layers: 2}, {layers: 2, fsdp: on, dp: 2}]
