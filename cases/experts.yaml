# Every three options together, with experts, context parallelism, NVFP4 and Muon.
trainer: reference
tier: L1
config: {layers: 2, hidden: 32, heads: 4, seq: 16, vocab: 64, steps: 3, global_batch: 4, bucket_size: 4096}
matrix:
  preset: {from: _families.yaml}
  context:
    none: {}
    ring: {cp: 2}
    gather: {cp: 2, cp_comm: all_gather}
    heads: {cp: 2, cp_comm: a2a}
  tensor:
    none: {}
    tp2: {tp: 2, sp: on}
  ep: [1, 2]
  expert_tp: [0, 1]
  dp: [1, 2]
  pp: [1, 2]
  dispatcher: [alltoall, allgather]
  grouped_gemm: [off, on]
  overlap: [off, on]
  memory:
    plain: {}
    saving: {dist_opt: on, fp8_param_gather: on, recompute: full, offload: on}
  resume:
    never: {}
    reshard: {resume_at: 2, resume_cp: 1, resume_dp: 2, resume_ep: 1, resave: on}
cover: 3
include:
  - {preset: experts, ep: 4, expert_tp: 1, tensor: tp2, dp: 2, inspect: on, eval_at: 2}
  - {preset: experts, cp: 4, recompute: selective, capture_activations: on}
  - {preset: experts-shared, resume_at: 1, resume_cp: 2, resume_ep: 2}
