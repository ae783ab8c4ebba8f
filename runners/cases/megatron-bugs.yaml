# The smallest case of each bug in docs/upstream.md, for megatron-core 0.16.1.
trainer: megatron-core
tier: L2
golden: off
config: {te: 2.21.0, layers: 2, ffn: 64, steps: 3, global_batch: 4, position: rope}
matrix:
  bug:
    none: {<<: &router {numerics: native, steps: 2, ffn: 0, position: learned, experts: 4, bias: off, aux_loss: 0.02}, tp: 2, sp: on}
    router-tp: {<<: *router, per_token_loss: on, tp: 2, sp: on}
    router-batch: {<<: *router, per_token_loss: on, micro_batch: 4}
    grouped-norm: {experts: 4, bias: off, grouped_gemm: on, tp: 2, sp: on}
    latent-norm: {mla: on, tp: 2, sp: on}
    latent-rope: {mla: on, tp: 2, clip: 0}
    mtp-head: {mtp: 1, pp: 2, overlap: grad}
    mtp-overlap: {mtp: 1, tp: 2, sp: on, overlap: tp}
    offload-count: {dist_opt: on, offload: optimizer, resume_at: 2}
    fsdp-fp16: {dist_opt: on, fsdp: on, dp: 2, fp16: on}
    padding: {dist_opt: on, precision_aware: on, dp: 2, resume_at: 1}
    grouped-save: {fp8: current, experts: 4, bias: off, grouped_gemm: on, resume_at: 1}
    wgrad-off: {fp8: current, fp8_off_gemms: wgrad}
    resumed-amax: {fp8: delayed, tp: 2, dist_opt: on, fp8_param_gather: on, resume_at: 2}
    mtp-recompute: {fp8: current, mtp: 1, recompute: full}
    offload-ignored: {offload: activations, experts: 4, bias: off, dp: 2, ep: 2, ep_overlap: on}
    grouped-load: {fp8: delayed, experts: 4, bias: off, grouped_gemm: on, dist_opt: on, fp8_param_gather: on, resume_at: 1}
    erased-weights: {fp8: mxfp8, experts: 4, bias: off, ep: 2, dp: 2, dist_opt: on, fp8_param_gather: on, overlap: grad}
    debug-cache: {fp8: mxfp8, inspect: on, recompute: full, pp: 2}
    fp4-ignored: {fp8: nvfp4, experts: 4, bias: off, dp: 2, ep: 2, ep_overlap: on}
    recompute: {te: 2.8.0, fp8: current, recompute: full}
    stale-fake: {fake_quant: e4m3}
    fsdp-offload: {dist_opt: on, fsdp: on, dp: 2, offload: optimizer}
    fp4-wgrad-off: {te: 2.8.0, fp8: nvfp4, fp8_off_gemms: wgrad}
    per-tensor-weight: {te: 2.8.0, fp8: delayed, current_tensors: weight}
    fsdp-doubled: {dist_opt: on, fsdp: on, dp: 2, ep: 2, experts: 4, bias: off}
    offload-scale: {fp8: delayed, dist_opt: on, fp8_param_gather: on, offload: optimizer, dp: 2}
    offload-transpose: {te: 2.8.0, fp8: delayed, dist_opt: on, fp8_param_gather: on, offload: optimizer}
    offload-copies: {mtp: 1, tied: off, pp: 2, vpp: 2, layers: 4, overlap: p2p, dist_opt: on, offload: optimizer}
    fsdp-scales: {fp8: delayed, dist_opt: on, fsdp: on, dp: 2, resume_at: 2}
    per-tensor-gather: {fp8: delayed, current_tensors: activation, tp: 2, sp: on}
    lost-bias: {te: 2.8.0, fp8: delayed, fp8_off_gemms: wgrad}
    wgrad-gather: {fp8: delayed, fp8_off_gemms: wgrad, tp: 2, sp: on, mtp: 1, tied: off}
    offload-leftover: {te: 2.8.0, offload: activations, experts: 4, bias: off, aux_loss: 0.01}
    statistics-group: {te: 2.8.0, inspect: on, mla: on, pp: 2, mtp: 1, tied: off}
    padded-scale: {te: 2.8.0, fp8: mxfp8, inspect: on}
    reloaded-scales: {fp8: mxfp8, dist_opt: on, fp8_param_gather: on, resume_at: 2}
expect:
  - {when: bug == 'router-tp', fails: baseline, reason: "NVIDIA/Megatron-LM#5047: the auxiliary loss shrinks with tp * cp"}
  - {when: bug == 'router-batch', fails: baseline, reason: "NVIDIA/Megatron-LM#5798: the auxiliary loss shrinks with micro_batch"}
  - {when: bug == 'grouped-norm', fails: [update, baseline], reason: the gradient norm counts only the first TP rank's shard of each expert}
  - {when: bug == 'latent-norm', fails: [update, baseline], reason: the gradient norm counts duplicated weights once for each TP rank}
  - {when: bug == 'latent-rope', fails: [replicas, update, baseline], reason: the gradient of the keys' rotary part is not summed over TP}
  - {when: bug == 'mtp-head', fails: completed, says: in reset, reason: the last stage has a head weight that nothing uses}
  - {when: bug == 'mtp-overlap', fails: completed, says: Buffer name should be set, reason: MTP's projection names no user buffer}
  - {when: bug == 'offload-count', fails: [update, baseline], reason: the offloaded optimizer's step count is not restored}
  - {when: bug == 'fsdp-fp16', fails: completed, says: "no attribute 'data'", reason: unscaling reads the gradient of an empty shard}
  - {when: bug == 'padding', fails: completed, says: "'bool' object has no attribute", reason: the checkpoint's `padding` flag is loaded as an optimizer state}
  - {when: bug == 'grouped-save', fails: completed, says: in _split_extra_state, reason: a recipe with no state has no extra state to split}
  - {when: bug == 'wgrad-off', fails: completed, says: output data need to be allocated, reason: the debug quantizer asks for a cast with no output}
  - {when: bug == 'resumed-amax', fails: [quantization, baseline], reason: only the first TP rank's pending weight amax is saved}
  - {when: bug == 'mtp-recompute', fails: [quantization, update, baseline], reason: MTP's layer gets no gradient}
  - {when: bug == 'offload-ignored', fails: features, reason: the overlapped schedule passes over the offload}
  - {when: bug == 'grouped-load', fails: completed, says: must match the size of tensor, reason: the experts' saved scales do not fit those that FP8 parameters were made with}
  - {when: bug == 'erased-weights', fails: [replicas, quantization, update, baseline], reason: clearing the shared buffer erases the bf16 weights}
  - {when: bug == 'debug-cache', fails: completed, says: missing column-scaled, reason: the cached weight has no columnwise copy}
  - {when: bug == 'fp4-ignored', fails: [features, quantization, baseline], reason: the overlapped schedule runs without NVFP4}
  - {when: bug == 'recompute', fails: completed, says: global_fp8_buffer_pos_fwd_recompute, reason: attention restores a scale history that it never saved}
  - {when: bug == 'stale-fake', fails: quantization, reason: "NVIDIA/Megatron-LM#5641: without an FP8 recipe, a cached weight is never cast again"}
  - {when: bug == 'fsdp-offload', fails: completed, says: mixed torch.Tensor and DTensor, reason: a DTensor gradient is copied into a plain tensor}
  - {when: bug == 'fp4-wgrad-off', fails: completed, says: missing column-scaled, reason: backward asks for a columnwise copy that was never made}
  - {when: bug == 'per-tensor-weight', fails: completed, says: in output_assertions_hook, reason: the feature's cast into a cached weight returns nothing}
  - {when: bug == 'fsdp-doubled', fails: baseline, reason: "NVIDIA/Megatron-LM#6660: a group of one rank adds its gradient to itself"}
  - {when: bug == 'offload-scale', fails: [replicas, quantization, baseline], reason: only a rank that holds part of a weight's master renews its inverse scale}
  - {when: bug == 'offload-transpose', fails: [quantization, baseline], reason: the transposed copy keeps the first step's bytes}
  - {when: bug == 'offload-copies', fails: [replicas, update], reason: one copy of the embedding is updated on the host and the other on the device}
  - {when: bug == 'fsdp-scales', fails: [quantization, baseline], reason: the checkpoint leaves out the scales and their histories}
  - {when: bug == 'per-tensor-gather', fails: gemm, reason: "each rank's shard has its own scale, and all are decoded with the local one"}
  - {when: bug == 'lost-bias', fails: update, reason: no linear layer's bias gets a gradient}
  - {when: bug == 'wgrad-gather', fails: completed, says: Cannot recreate columnwise, reason: the input that backward gathers has no columnwise copy}
  - {when: bug == 'offload-leftover', fails: completed, says: in tensor_push, reason: a saved tensor that backward never asks for stays in the table}
  - {when: bug == 'statistics-group', fails: completed, says: collective mismatch, reason: a duplicated weight's statistics are gathered over all stages}
  - {when: bug == 'padded-scale', fails: quantization, reason: "NVIDIA/TransformerEngine#3041: the smallest scale is taken over the padding too"}
  - {when: bug == 'reloaded-scales', fails: [quantization, baseline], reason: "NVIDIA/Megatron-LM#6666: a load casts the decoded weights, and not the masters"}
