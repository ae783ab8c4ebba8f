# Every pair of these options of Megatron and TransformerEngine, on the CPU. See docs/megatron.md.
trainer: megatron-core
tier: L2
golden: off
config: {te: 2.21.0, layers: 2, ffn: 128, seq: 64, steps: 3, global_batch: 2, position: rope, bucket_size: 20000}
matrix:
  fp8: [off, delayed, current, block, mxfp8, nvfp4]
  overlap: [off, grad, tp, p2p, on]
  context: {from: _megatron-options.yaml, only: [none, ring, all-gather, all-to-all]}
  optimizer: {from: _megatron-options.yaml, only: [none, distributed, precision-aware]}
  tensor: {from: _megatron-options.yaml, only: [none, tp2, tp2-sp]}
  pipeline: {from: _megatron-options.yaml, only: [none, pp2, interleaved]}
  moe: {from: _megatron-options.yaml, only: [none, sequential, grouped]}
  dispatch: {from: _megatron-options.yaml, only: [none, ep2, ep2-overlap]}
  recompute: [off, selective, full]
  dp: [1, 2]
  fp8_param_gather: [off, on]
  checkpoint: {from: _megatron-options.yaml, only: [none, resume]}
  fp16: [off, on]
  inspect: [off, on]
  offload: [off, activations]
  te: [2.21.0, 2.20.2]
cover: 2
exclude:
  - ranks > 4 # no pair needs more
  - overlap == on and not dist_opt # so that `on` always overlaps the gather
  # Known bugs, each of which has a case in megatron-bugs.yaml.
  - resume_at > 0 and precision_aware
  - resume_at > 0 and grouped_gemm and fp8 not in [off, delayed]
  - resume_at > 0 and fp8_param_gather and fp8 == delayed and tp > 1
  - offload has activations and ep_overlap
expect: # these have smaller cases there too
  - {when: grouped_gemm and tp > 1, fails: [update, baseline], reason: grouped-norm}
  - {when: grouped_gemm and fp8 == delayed and fp8_param_gather and resume_at > 0, fails: completed, says: must match the size of tensor, reason: grouped-load}
  - {when: "fp8 == mxfp8 and fp8_param_gather and overlap == grad and ep > 1", fails: [replicas, quantization, baseline], reason: erased-weights}
  - {when: fp8 == mxfp8 and inspect and recompute == full, fails: completed, says: missing column-scaled, reason: debug-cache}
  - {when: fp8 == nvfp4 and ep_overlap, fails: [features, quantization, baseline], reason: fp4-ignored}
  - {when: fake_quant != off, fails: [quantization, baseline], reason: stale-fake}
  - {when: "fp8 in [block, mxfp8] and fp8_param_gather and resume_at > 0 and not fsdp", fails: [quantization, baseline], reason: reloaded-scales}
include: # megatron-te-full pairs these with the rest
  - {fp8: current, optimizer: distributed, fsdp: on, dp: 2}
  - {fp8: delayed, optimizer: distributed, offload: optimizer, dp: 2}
  - {fp8: current, mla: on, hidden: 128, pipeline: pp2}
  - {fp8: delayed, mtp: 1, tied: off, pipeline: pp2}
  - {fp8: block, fp8_off_layers: fc1, dp: 2}
  - {fp8: delayed, fp8_off_gemms: dgrad, pipeline: pp2}
  - {fp8: delayed, current_tensors: activation+gradient, pipeline: pp2}
  - {fake_quant: e4m3, pipeline: pp2}
  - {te: 2.8.0, fp8: delayed, tensor: tp2-sp, pipeline: pp2}
  - {te: 2.8.0, fp8: current, optimizer: distributed, dp: 2, fp8_param_gather: on, overlap: on}
