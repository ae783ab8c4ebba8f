# Experts and context parallelism on two ranks, few enough for NCCL's ranks to share one GPU.
trainer: reference
tier: L2
config: {layers: 2, hidden: 32, heads: 4, seq: 16, vocab: 64, steps: 3, global_batch: 4, bucket_size: 4096, overlap: on}
matrix:
  preset: {from: _families.yaml, only: [experts]}
  layout:
    ep2: {ep: 2, dp: 2}
    ep2-gather: {ep: 2, dp: 2, dispatcher: allgather}
    ring: {cp: 2}
    gather: {cp: 2, cp_comm: all_gather}
    heads: {cp: 2, cp_comm: a2a}
