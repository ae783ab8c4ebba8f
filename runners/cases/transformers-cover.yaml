trainer: transformers
tier: L2
golden: off
config: {steps: 3, layers: 1, dp: 2, precision: bf16, padded: on}
matrix:
  wrapper: [ddp, fsdp1, fsdp2, zero2, zero3]
  fp8: [off, current, delayed]
  <<: {fp8_param_gather: [off, on], accum: [1, 2], recompute: [off, on], resume_at: [0, 2]}
cover: 2
include: [{wrapper: ddp, epoch: 2, resume_at: 3, steps: 4}] # a resume within a later epoch
expect:
  - {when: fp8 == delayed and wrapper == fsdp2, fails: [features, quantization, baseline], reason: FP8 is never turned on}
  - {when: fp8 == delayed and wrapper == ddp and resume_at > 0, fails: [quantization, baseline], reason: a resume loses the scales}
  - {when: fp8 == delayed and wrapper == fsdp1, fails: completed, says: a model and an optimizer together, reason: the Trainer prepares the model without its optimizer}
