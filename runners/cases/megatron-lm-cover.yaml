# Every pair of these options that one Hopper GPU can run, in stock pretrain_gpt.py on the real kernels.
# MEGATRON_LM_DIR=~/Megatron-LM fp8check run runners/cases/megatron-lm-cover.yaml
trainer: megatron-lm
tier: L2
golden: off
config: {numerics: native, te: on, hidden: 128, ffn: 256, seq: 512, steps: 3, global_batch: 2, position: rope, loss_scale: 1024}
matrix:
  fp8: [off, delayed, current, block]
  overlap: [off, grad, p2p, on]
  context: {from: _megatron-options.yaml, only: [none, ring, all-gather, all-to-all]}
  optimizer: {from: _megatron-options.yaml, only: [none, distributed, precision-aware, fsdp]}
  tensor: {from: _megatron-options.yaml, only: [none, tp2, tp2-sp]}
  pipeline: {from: _megatron-options.yaml, only: [none, pp2, interleaved]}
  moe: {from: _megatron-options.yaml, only: [none, sequential, grouped]}
  dispatch: {from: _megatron-options.yaml, only: [none, ep2, ep2-overlap]}
  recompute: [off, selective, full]
  dp: [1, 2]
  fp8_param_gather: [off, on]
  checkpoint: {from: _megatron-options.yaml, only: [none, resume]}
  fp16: [off, on]
  debug: {from: _megatron-options.yaml, only: [none, statistics, layer-off, gemm-off, per-tensor]}
  attention: {from: _megatron-options.yaml, only: [none, latent]}
  prediction: {from: _megatron-options.yaml, only: [none, mtp]}
  memory: # TransformerEngine leaves an activation of under 262,144 elements on the GPU
    none: {}
    activations: {offload: activations, seq: 4096}
    optimizer: {offload: optimizer, tied: off}
cover: 2
exclude:
  - ranks > 4
  - overlap == on and (not dist_opt or sp and fp8 != block) # user buffers need a GPU for each rank
  - precision_aware and fp8_param_gather and fp8 == delayed # the probe cannot seed it
  # Known bugs, each of which has a case in megatron-bugs.yaml.
  - grouped_gemm and tp > 1
  - grouped_gemm and fp8 == delayed and fp8_param_gather and resume_at > 0
  - resume_at > 0 and (precision_aware or offload has optimizer)
  - resume_at > 0 and grouped_gemm and fp8 not in [off, delayed]
  - resume_at > 0 and fp8_param_gather and fp8 == delayed and tp > 1
  - offload has activations and ep_overlap
  - mla and tp > 1
  - mtp > 0 and fp8 != off and recompute == full
  - fsdp and (fp16 or offload has optimizer or dp * cp == ep)
  - fp8_param_gather and offload has optimizer and dp * cp > 1
  - current_tensors != off and sp
  # These have rows below.
  - fp8_off_gemms != off and (fp8 == current or sp and mtp > 0)
  - fp16 and (inspect or fp8 == block and fp8_param_gather)
include:
  - {fp8: current, debug: gemm-off, tensor: tp2-sp, prediction: mtp}
  - {fp8: delayed, optimizer: distributed, fp8_param_gather: on, memory: optimizer, dp: 2}
  - {fp8: delayed, debug: per-tensor, tensor: tp2-sp}
  - {fake_quant: e4m3, pipeline: pp2}
  - {fp16: on, debug: statistics, seq: 1024}
  - {fp16: on, fp8: block, optimizer: distributed, fp8_param_gather: on}
expect:
  - {when: fake_quant != off, fails: [quantization, baseline], reason: a cached weight is never cast again}
  - {when: fp16 and inspect, fails: quantization, reason: the statistic l2_norm is summed in fp16 and overflows}
  - {when: fp16 and fp8 == block and fp8_param_gather, fails: completed, says: must be a float or bfloat16, reason: the kernel for a fragment's amax takes no fp16}
  - {when: fp8_param_gather and offload has optimizer and dp > 1, fails: [replicas, quantization, baseline], reason: offload-scale}
  - {when: current_tensors != off and sp, fails: [gemm, baseline], reason: per-tensor-gather}
  - {when: fsdp and fp8 == delayed and resume_at > 0, fails: [quantization, twin], reason: fsdp-scales}
  - {when: mtp > 0 and pp > 1 and offload has optimizer, fails: [replicas, update], reason: offload-copies}
