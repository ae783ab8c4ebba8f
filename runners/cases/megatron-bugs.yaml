# Bugs of megatron-core 0.16 in a router's gradient, which 0.19 has mended. See docs/megatron.md.
trainer: megatron-core
tier: L2
golden: off
config: {numerics: native, te: on, layers: 2, steps: 2, experts: 4, bias: off, aux_loss: 0.02, sp: on}
matrix:
  per_token_loss: [off, on]
  layout:
    tp2: {tp: 2}
    microbatch: {micro_batch: 4}
expect:
  - when: per_token_loss and tp > 1
    fails: baseline
    reason: "NVIDIA/Megatron-LM#5047: the auxiliary loss shrinks with tp * cp"
  - when: per_token_loss and micro_batch > 1
    fails: baseline
    reason: "NVIDIA/Megatron-LM#5798: the auxiliary loss shrinks with the microbatch's size"
