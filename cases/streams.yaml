# Each kind of overlap and offload by itself, on two ranks and with side streams held back. It is
# small enough for --transport nccl with both ranks on one GPU.
trainer: reference
tier: L1
config: {layers: 4, hidden: 32, heads: 4, seq: 16, vocab: 64, steps: 4, global_batch: 12, bucket_size: 4096, stream_delay: 1}
matrix:
  preset: {from: _presets.yaml, only: [delayed]}
  side:
    grad: {dp: 2, overlap: grad}
    param: {dp: 2, dist_opt: on, overlap: grad+param}
    fp8-param: {dp: 2, dist_opt: on, fp8_param_gather: on, overlap: param, eval_at: 2}
    tp: {tp: 2, overlap: tp}
    sp: {tp: 2, sp: on, overlap: tp}
    p2p: {pp: 2, overlap: p2p}
    interleaved: {pp: 2, vpp: 2, overlap: p2p}
    batched: {pp: 2, vpp: 2}
    activations: {pp: 2, offload: activations}
    optimizer: {dp: 2, dist_opt: on, offload: optimizer}
    resume: {dp: 2, dist_opt: on, overlap: on, resume_at: 2, resume_pp: 2, resume_dp: 1}
include:
  - {preset: delayed, side: fp8-param, fp8: block, fp8_block: 16}
