# Correct in megatron-core 0.19, and not in 0.16.
trainer: megatron-core
tier: L2
golden: off
config: {te: 2.21.0, layers: 1, ffn: 64, steps: 2, global_batch: 2, dist_opt: on, precision_aware: on}
include: [{fsdp: on, dp: 2}, {fp16: on, loss_scale: 1024, resume_at: 1}]
