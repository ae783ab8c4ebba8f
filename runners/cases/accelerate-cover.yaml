trainer: accelerate
tier: L2
golden: off
config: {steps: 3, layers: 1, dp: 2, precision: bf16, seq: 32, vocab: 64}
matrix:
  wrapper: [ddp, fsdp1, fsdp2, zero2, zero3]
  fp8: [off, current, delayed]
  fp8_param_gather: [off, on]
  accum: [1, 2]
  recompute: [off, on]
  resume_at: [0, 2]
cover: 2
