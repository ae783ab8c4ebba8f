# A checkpoint that is saved on one layout and loaded on another.
trainer: reference
tier: L1
config: {layers: 4, hidden: 32, heads: 4, seq: 16, vocab: 64, steps: 4, global_batch: 12, bucket_size: 4096, resume_at: 2, dist_opt: on, overlap: on}
matrix:
  preset: {from: _presets.yaml, only: [delayed-margin, block-straddle, current]}
  move:
    merge: {tp: 2, pp: 2, resume_tp: 1, resume_pp: 1}
    split: {resume_tp: 2, resume_pp: 2}
    restage: {pp: 2, vpp: 2, resume_pp: 4}
    redeal: {dp: 3, resume_dp: 2}
  fp8_param_gather: [off, on]
  eval_first: [off, on]
cover: 2
include:
  - {preset: current, move: redeal, resume_optimizer: off, offload: optimizer}
  - {preset: current, move: merge, resume_at: 3}
