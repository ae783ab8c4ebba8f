# NeMo's tests of FP8 training and resuming under TP2 and PP2, and every pair of the options around them.
trainer: nemo
tier: L2
golden: off
config: {steps: 3, seq: 64, ffn: 128, global_batch: 2}
matrix:
  layout:
    tp2: {tp: 2, sp: on}
    pp2: {pp: 2}
    dp2: {dp: 2}
  fp8: [delayed, current, mxfp8]
  resume_at: [2, 0]
  optimizer:
    distributed: {dist_opt: on, overlap: grad+param}
    plain: {}
cover: 2
