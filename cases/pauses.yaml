# Each way to interrupt training, while gathers, cached weights and host copies hold state.
trainer: reference
tier: L1
config: {layers: 2, hidden: 32, heads: 4, seq: 16, vocab: 64, steps: 4, global_batch: 4, bucket_size: 4096, fp8_block: 16, dp: 2, dist_opt: on, overlap: on}
matrix:
  fp8: [delayed, current, block, mxfp8]
  pause:
    first: {eval_first: on}
    eval: {eval_at: 1}
    save: {save_at: 1}
    resume: {resume_at: 1}
    weights: {resume_at: 1, resume_optimizer: off}
  fp8_param_gather: [off, on]
  offload: [off, optimizer]
cover: 3
