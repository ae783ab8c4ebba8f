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
