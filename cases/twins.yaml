# In bf16, these options must not change one bit.
trainer: reference
tier: L1
config: {layers: 4, hidden: 32, heads: 4, seq: 16, vocab: 64, steps: 4, global_batch: 12, bucket_size: 4096, numerics: native, tp: 2, pp: 2, dp: 2, sp: on}
matrix:
  preset: {from: _presets.yaml, only: [delayed-recent, mxfp8]}
  option:
    overlap: {overlap: on}
    gather: {dist_opt: on, fp8_param_gather: on, overlap: on}
    memory: {recompute: full, offload: on}
    pause: {resume_at: 2, eval_at: 1, inspect: on}
golden: off
