# The last two faults lie outside every window of the excerpt.
trainer: ./trainer.yaml
tier: L2
golden: off
config: {numerics: native, te: on, whole_up_to: 0, layers: 2, hidden: 384, ffn: 1024, seq: 32, steps: 2, global_batch: 2, fp8: current}
include:
  - {fault: none, tp: 2, sp: on}
  - {fault: none, fp8: block, dp: 2, dist_opt: on}
  - {fault: stale_weight}
  - {fault: dropped_reduction, tp: 2, sp: on}
  - {fault: one_element_on_one_rank, dp: 2}
  - {fault: corner_left_out, dp: 2}
