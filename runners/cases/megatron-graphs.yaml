# CUDA graphs and compiled fusions in stock pretrain_gpt.py. These need a GPU.
# MEGATRON_LM_DIR=~/Megatron-LM fp8check run runners/cases/megatron-graphs.yaml
trainer: megatron-lm
tier: L2
golden: off
config: {numerics: native, te: on, hidden: 128, seq: 128, steps: 3, global_batch: 2}
matrix:
  cuda_graphs: [local, transformer_engine]
  fp8: [off, delayed, current, block]
include:
  - {cuda_graphs: local, fp8: current, pp: 2}
  - {cuda_graphs: transformer_engine, fp8: current, dp: 2, dist_opt: on}
  - {compile: on, fp8: current}
expect: # of megatron-core 0.16.1
  - {when: cuda_graphs == local and pp > 1, fails: completed, says: free a view, reason: a stage's output is a view that cannot be freed}
  - {when: cuda_graphs == local and pp == 1, fails: twin, reason: "NVIDIA/Megatron-LM#4433: the first layer's input is overwritten before its backward"}
