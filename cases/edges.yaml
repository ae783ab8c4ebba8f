# Values at the ends of the formats' ranges: gradients whose scale would overflow fp32, gradients
# that saturate, and microbatches whose gradients are all zero.
trainer: reference
tier: L1
config: {layers: 2, hidden: 32, heads: 4, seq: 16, vocab: 64, steps: 4, global_batch: 4, bucket_size: 4096, fp8_block: 16}
matrix:
  fp8: [delayed, current, rowwise, block, mxfp8]
  edge:
    tiny: {loss_scale: 1e-33}
    huge: {loss_scale: 1e12}
    blank: {blank_every: 3}
  layout:
    tensor: {tp: 2, sp: on}
    data: {dp: 2, dist_opt: on, fp8_param_gather: on}
  inspect: [off, on]
cover: 2
