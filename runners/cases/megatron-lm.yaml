# MEGATRON_LM_DIR=~/Megatron-LM fp8check run runners/cases/megatron-lm.yaml
# No goldens are shipped: its mock data and defaults are those of your checkout.
trainer: megatron-lm
tier: L1
golden: off
matrix:
  numerics: [exact, native]
  layout:
    tp2: {tp: 2}
    pp2: {pp: 2}
    dp2: {dp: 2, dist_opt: on}
