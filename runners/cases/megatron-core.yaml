trainer: megatron-core
tier: L1
config: {swiglu: on}
matrix:
  tp: [1, 2]
  pp: [1, 2]
  dp: [1, 2]
  dist_opt: [off, on]
  overlap: [off, on]
cover: 2
exclude: [ranks > 4]
include:
  - {pp: 2, vpp: 2, overlap: on}
  - {tp: 2, recompute: on}
