# Every pair of all options, on the CPU: those of megatron-te-cover, and the rarer ones.
trainer: megatron-core
tier: L2
golden: off
config: {layers: 2, ffn: 128, seq: 128, steps: 3, global_batch: 2, position: rope, bucket_size: 20000}
matrix:
  fp8: [off, delayed, current, block, mxfp8, nvfp4]
  debug: {from: _megatron-options.yaml, only: [none, statistics, layer-off, gemm-off, per-tensor]}
  overlap: [off, grad, tp, p2p, on]
  optimizer: {from: _megatron-options.yaml, only: [none, distributed, precision-aware, fsdp]}
  context: {from: _megatron-options.yaml, only: [none, ring, all-gather, all-to-all]}
  memory:
    none: {}
    activations: {offload: activations}
    optimizer: {offload: optimizer, tied: off}
    both: {offload: on}
  te: [2.21.0, 2.20.2, 2.8.0]
  tensor: {from: _megatron-options.yaml, only: [none, tp2, tp2-sp]}
  pipeline: {from: _megatron-options.yaml, only: [none, pp2, interleaved]}
  moe: {from: _megatron-options.yaml, only: [none, sequential, grouped]}
  dispatch: {from: _megatron-options.yaml, only: [none, ep2, ep2-overlap]}
  recompute: [off, selective, full]
  dp: [1, 2]
  fp8_param_gather: [off, on]
  checkpoint: {from: _megatron-options.yaml, only: [none, resume]}
  fp16: [off, on]
  attention: {from: _megatron-options.yaml, only: [none, latent]}
  prediction: {from: _megatron-options.yaml, only: [none, mtp]}
cover: 2
exclude:
  - ranks > 4 # no pair needs more
  - overlap == on and not dist_opt # so that `on` always overlaps the gather
  - precision_aware and fp8_param_gather and fp8 == delayed # the probe cannot seed it
  - fp8 == current and fp8_off_gemms != off # it has a row below
  # Known bugs, each of which has a case in megatron-bugs.yaml.
  - grouped_gemm and tp > 1
  - mla and tp > 1
  - mtp > 0 and overlap has tp and sp
  - fsdp and (fp16 or offload has optimizer)
  - te == '2.8.0' and fp8 == nvfp4 and fp8_off_gemms != off
  - resume_at > 0 and (precision_aware or offload has optimizer)
  - resume_at > 0 and grouped_gemm and fp8 not in [off, delayed] and te != '2.8.0'
  - te == '2.8.0' and recompute == full and fp8 not in [off, delayed]
  - resume_at > 0 and fp8_param_gather and fp8 == delayed and (tp > 1 or grouped_gemm)
  - mtp > 0 and fp8 != off and recompute == full
  - ep_overlap and (offload has activations or fp8 == nvfp4)
  - fp8 == mxfp8 and fp8_param_gather and overlap == grad and ep > 1
  - fp8 == mxfp8 and (inspect or fp8_off_gemms != off) and recompute == full
  - fsdp and dp * cp == ep
  - fp8_param_gather and offload has optimizer and dp * cp > 1
  - current_tensors != off and sp
  - fp8_off_gemms != off and sp and mtp > 0
  - te == '2.8.0' and fp8_off_gemms != off and bias
  - te == '2.8.0' and offload has activations and experts > 0
  - te == '2.8.0' and inspect and mla and pp > 1
include:
  - {fp8: current, debug: gemm-off, tensor: tp2-sp, prediction: mtp}
  - {te: 2.21.0, debug: statistics, moe: sequential, experts: 32, seq: 8} # some experts get no token
expect: # these have smaller cases there too
  - {when: fsdp and fp8 == delayed and resume_at > 0, fails: [quantization, baseline], reason: fsdp-scales}
  - {when: mtp > 0 and pp > 1 and offload has optimizer, fails: [replicas, update], reason: offload-copies}
  - {when: te == '2.8.0' and fp8_param_gather and offload has optimizer, fails: [quantization, baseline], reason: offload-transpose}
  - {when: te == '2.8.0' and fp8 == mxfp8 and inspect, fails: quantization, reason: padded-scale}
  - {when: "fp8 in [block, mxfp8] and fp8_param_gather and resume_at > 0 and not fsdp", fails: [quantization, baseline], reason: reloaded-scales}
