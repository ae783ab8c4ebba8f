# Megatron-LM's weekly TP2 x PP2 test of FP8 with overlapped tensor-parallel communication.
#
#   MEGATRON_LM_DIR=~/Megatron-LM fp8check run runners/examples/megatron-fp8-overlap.yaml
#
# It needs TransformerEngine and 4 GPUs, which we lack: only its command line has been checked.
# It trains on mock data for 20 steps; the original trains on a corpus for 2,000.
tier: L2
golden: off
timeout: 1800
config: {numerics: native, steps: 20, tp: 2, pp: 2, fp8: current}
matrix:
  overlap: [off, on]
  fp8_param_gather: [off, on]

trainer:
  command:
    - "{python}"
    - pretrain_gpt.py
    - [--num-layers, "12", --hidden-size, "512", --num-attention-heads, "8", --normalization, RMSNorm]
    - [--seq-length, "1024", --max-position-embeddings, "1024", --attention-softmax-in-fp32]
    - [--micro-batch-size, "2", --global-batch-size, "128", --train-iters, "{steps}", --bf16]
    - [--lr, "1.5e-4", --lr-decay-style, constant, --weight-decay, "1e-2", --clip-grad, "1.0"]
    - [--mock-data, --tokenizer-type, NullTokenizer, --vocab-size, "50300"]
    - [--data-cache-path, "{scratch}/data", --log-interval, "1", --eval-iters, "0", --eval-interval, "1000"]
    - [--hidden-dropout, "0", --attention-dropout, "0", --make-vocab-size-divisible-by, "{(512 // tp)}"]
    - [--transformer-impl, transformer_engine, --no-gradient-accumulation-fusion]
    - [--tensor-model-parallel-size, "{tp}", --pipeline-model-parallel-size, "{pp}"]
    - --use-distributed-optimizer
    - {when: tp > 1, args: [--sequence-parallel]}
    - {when: fp8 != off, args: [--fp8-format, hybrid, --fp8-recipe, "{fp8|recipe}"]}
    - {when: fp8_param_gather, args: [--fp8-param-gather]}
    - {when: overlap, args: [--tp-comm-overlap]}
  maps:
    recipe: {delayed: delayed, current: tensorwise, block: blockwise}
  cwd: "{env.MEGATRON_LM_DIR}"
  env:
    CUDA_DEVICE_MAX_CONNECTIONS: 1
    CUBLAS_WORKSPACE_CONFIG: ":4096:8"
    NCCL_ALGO: Ring
    NVTE_ALLOW_NONDETERMINISTIC_ALGO: 0
  transports: [{name: nccl, devices: [cuda]}]
  probe: true

  keys:
    numerics: {type: enum, values: [exact, native], default: native}
    steps: {type: int, default: 20, min: 1}
    tp: {type: int, default: 1, min: 1}
    pp: {type: int, default: 1, min: 1}
    fp8: {type: enum, values: [off, delayed, current, block], default: off}
    fp8_param_gather: {type: bool, default: off}
    overlap: {type: bool, default: off}
  invalid:
    - {when: overlap and tp == 1, reason: there is no communication to overlap, remedy: raise tp}
    - {when: fp8_param_gather and fp8 == off, reason: there are no FP8 weights, remedy: set fp8}
  requires:
    - packages: {transformer-engine: ">=2.0"}
    - {when: fp8 != off, compute_capability: 8.9}
    - {when: overlap, gpus: ranks, reason: user buffers need a GPU for each rank}
    - when: numerics == exact
      refuse: TransformerEngine's kernels cannot be widened; use native, and megatron-lm for exact

  baseline:
    - set: {tp: 1, pp: 1, overlap: off, fp8_param_gather: off}
  features:
    fp8: fp8 != off
    fp8_param_gather: fp8_param_gather
    overlap.tp: overlap
    sp: {when: not overlap, ran: tp > 1}
    pp: pp > 1
  checks: [{when: ranks > 1, value: replicas}, {when: fp8 != off, value: quantization}]
  recipe:
    - {when: fp8 != off, names: "decoder.layers.*.linear_*.weight", format: E4M3, require: [fp8]}
    # TransformerEngine scales each tensor-parallel shard of a weight by itself.
    - {when: fp8 == current, scaling: current, amax_over: piece}
    - {when: fp8 == block, scaling: block}
