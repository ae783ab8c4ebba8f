# Every pair of options that one Hopper GPU can run, in stock pretrain_gpt.py on the real kernels.
# MEGATRON_LM_DIR=~/Megatron-LM fp8check run runners/cases/megatron-lm-cover.yaml
trainer: megatron-lm
tier: L2
golden: off
config: {numerics: native, te: on, hidden: 128, ffn: 256, seq: 512, steps: 3, global_batch: 2, position: rope, loss_scale: 1024}
matrix:
  debug: {from: _megatron-options.yaml, only: [none, statistics, layer-off, gemm-off, per-tensor, fake]}
  fp8: [off, delayed, current, block]
  overlap: [off, grad, p2p, on]
  optimizer: {from: _megatron-options.yaml, only: [none, distributed, precision-aware, fsdp]}
  context: {from: _megatron-options.yaml, only: [none, ring, all-gather, all-to-all]}
  memory: # TransformerEngine leaves an activation of under 262,144 elements on the GPU
    none: {}
    activations: {offload: activations, seq: 4096}
    optimizer: {offload: optimizer, tied: off}
    both: {offload: on, seq: 4096}
  tensor: {from: _megatron-options.yaml, only: [none, tp2, tp2-sp]}
  pipeline: {from: _megatron-options.yaml, only: [none, pp2, interleaved]}
  moe: {from: _megatron-options.yaml, only: [none, sequential, grouped]}
  dispatch: {from: _megatron-options.yaml, only: [none, ep2, ep2-overlap]}
  recompute: [off, selective, full]
  dp: [1, 2]
  fp8_param_gather: [off, on]
  checkpoint: {from: _megatron-options.yaml, only: [none, resume]}
  fp16: [off, on]
  mla: [off, on]
  prediction: {from: _megatron-options.yaml, only: [none, mtp]}
cover: 2
exclude:
  - ranks > 4
  - overlap == on and (not dist_opt or sp and fp8 != block) # user buffers need a GPU for each rank
  # Known bugs, each of which has a case in megatron-bugs.yaml.
  - mla and tp > 1
  - fsdp and fp16
  - resume_at > 0 and (precision_aware or offload has optimizer)
  - resume_at > 0 and grouped_gemm and fp8 not in [off, delayed]
  - fp8 == current and fp8_off_gemms != off
