# Every two options together, in bf16: held to twins bit for bit, and to baselines within noise.
trainer: reference
tier: L2
config:
  {layers: 4, hidden: 32, heads: 4, seq: 16, vocab: 64, steps: 4, global_batch: 12, bucket_size: 4096, numerics: native,
   inspect_layers: layers.1.qkv+layers.2, inspect_start: 2, inspect_freq: 2}
matrix:
  preset: _presets.yaml
  tp: [1, 2]
  pp: [1, 2]
  dp: [1, 2, 3]
  vpp: [1, 2]
  sp: [off, on]
  overlap: [off, on]
  dist_opt: [off, on]
  fp8_param_gather: [off, on]
  recompute: [off, full, selective]
  offload: [off, on]
  resume:
    never: {}
    same: {resume_at: 2}
    reshard: {resume_at: 2, resume_tp: 4, resume_pp: 1, resume_dp: 1}
  eval_at: [0, 2]
  inspect: [off, on]
cover: 2
golden: off
