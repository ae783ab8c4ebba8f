description: megatron-core's GPT with its local layers, schedules, buffers and optimizers
command: ["{python}", -m, fp8check.trainers.megatron_gpt]
env:
  CUDA_DEVICE_MAX_CONNECTIONS: 1
  CUBLAS_WORKSPACE_CONFIG: ":4096:8"
  TORCHINDUCTOR_COMPILE_THREADS: 1 # or every rank starts a compiler on every core
# Where these are installed, Megatron takes their fused optimizers and norms, which `exact` refuses.
probe: {cpu_for_cuda: true, hide: [transformer_engine, apex]}
worker: ["{python}", -m, fp8check.worker, --hide, transformer_engine, --hide, apex, megatron.core]
runs_per_gpu: 8

keys:
  numerics: {type: enum, values: [exact, native], default: exact}
  steps: {type: int, default: 6, min: 1}
  seed: {type: int, default: 0, min: 0}
  layers: {type: int, default: 4, min: 1, aliases: [num_layers]}
  hidden: {type: int, default: 64, min: 16, aliases: [hidden_size]}
  heads: {type: int, default: 4, min: 1, aliases: [num_attention_heads]}
  seq: {type: int, default: 32, min: 2, aliases: [seq_length]}
  vocab: {type: int, default: 128, min: 16}
  swiglu: {type: bool, default: off}
  micro_batch: {type: int, default: 1, min: 1, aliases: [micro_batch_size]}
  global_batch: {type: int, default: 4, min: 1, aliases: [global_batch_size]}
  lr: {type: float, default: 1e-3}
  tp: {type: int, default: 1, min: 1, aliases: [tensor_model_parallel_size]}
  pp: {type: int, default: 1, min: 1, aliases: [pipeline_model_parallel_size]}
  vpp: {type: int, default: 1, min: 1, aliases: [virtual_pipeline_model_parallel_size]}
  dp: {type: int, default: 1, min: 1, aliases: [data_parallel_size]}
  dist_opt: {type: bool, default: off, aliases: [use_distributed_optimizer]}
  overlap: {type: flags, values: [grad, param, p2p], default: off}
  recompute: {type: bool, default: off}

invalid:
  - when: hidden % heads != 0 or heads % tp != 0 or vocab % tp != 0
    reason: "{heads} heads of {hidden} features, and {vocab} tokens, cannot be split over {tp} ranks"
    remedy: choose a tp that divides heads and vocab, and heads that divide hidden
  - when: layers % (pp * vpp) != 0
    reason: "{layers} layers cannot be split into {pp * vpp} chunks"
    remedy: make layers a multiple of pp * vpp
  - when: global_batch % (micro_batch * dp) != 0
    reason: "a batch of {global_batch} is not whole microbatches of {micro_batch} on {dp} ranks"
    remedy: make global_batch a multiple of micro_batch * dp
  - when: vpp > 1 and (pp == 1 or (pp == 2 and not overlap has p2p))
    reason: Megatron interleaves 3 or more stages, or 2 with overlapped sends
    remedy: raise pp, or add p2p to overlap
  - when: vpp > 1 and (global_batch // (micro_batch * dp)) % pp != 0
    reason: an interleaved pipeline takes its microbatches in groups of pp
    remedy: make global_batch a multiple of micro_batch * dp * pp
  - when: overlap != on and overlap has param and not (dist_opt and overlap has grad)
    reason: Megatron overlaps the gather only with the distributed optimizer and overlapped reductions
    remedy: set dist_opt, and overlap to grad+param
  - when: overlap != on and overlap has p2p and vpp == 1
    reason: Megatron overlaps sends only in an interleaved pipeline
    remedy: raise vpp

requires:
  - packages: {megatron-core: ">=0.16"}

baseline:
  - set: {tp: 1, pp: 1, vpp: 1, dp: 1, dist_opt: off, overlap: off, recompute: off, micro_batch: 1}

features:
  tp: tp > 1
  pp: pp > 1
  vpp: vpp > 1
  dp: dp > 1
  dist_opt: dist_opt
  recompute: recompute
  overlap.grad: overlap has grad
  overlap.param: {when: steps > 1, ran: overlap has param and dist_opt}
  overlap.p2p: overlap has p2p and vpp > 1
checks: [{when: ranks > 1, value: replicas}]
