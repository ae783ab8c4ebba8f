# The core repeats each of these Megatron runs, and must hold the same FP8 bytes at the last step.
trainer: megatron-core
tier: L1
golden: off
config: {reference: on, te: 2.21.0, layers: 2, steps: 6, global_batch: 2}
matrix:
  fp8: [delayed, current, block]
  layout:
    one: {}
    tp2: {tp: 2, sp: on, hidden: 256, ffn: 256, seq: 256} # each shard holds whole tiles
    pp2: {pp: 2}
    dp2: {dp: 2, dist_opt: on}
include:
  - {fp8: current, layout: dp2, experts: 4, ep: 2, bias: off, norm: rmsnorm, aux_loss: 0.01}
