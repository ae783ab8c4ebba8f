trainer: accelerate
tier: L2
golden: off
config: {steps: 3, layers: 1, dp: 2, precision: bf16, seq: 32, vocab: 64}
matrix:
  wrapper: [ddp, fsdp1, fsdp2, zero2, zero3]
  fp8: [off, current, delayed]
  <<: {fp8_param_gather: [off, on], recompute: [off, on]}
  accum: [1, 2]
  resume_at: [0, 2]
cover: 2
include: [{wrapper: ddp, fp8: delayed, fp8_algorithm: most_recent}]
expect:
  - {when: fp8 == delayed and wrapper == fsdp2, fails: [features, quantization, baseline], reason: FP8 is never turned on}
  - {when: fp8_algorithm == most_recent, fails: [quantization, baseline], reason: TransformerEngine gets its own default}
