description: Megatron-LM's own pretrain_gpt.py, unedited, from the checkout in $MEGATRON_LM_DIR
command:
  - "{python}"
  - "{env.MEGATRON_LM_DIR}/pretrain_gpt.py"
  - [--num-layers, "{layers}", --hidden-size, "{hidden}", --num-attention-heads, "{heads}"]
  - [--seq-length, "{seq}", --max-position-embeddings, "{seq}"]
  - [--micro-batch-size, "{micro_batch}", --global-batch-size, "{global_batch}"]
  - [--train-iters, "{steps}", --lr, "{lr}", --lr-decay-style, constant, --seed, "{seed}", --bf16]
  - [--tensor-model-parallel-size, "{tp}", --pipeline-model-parallel-size, "{pp}"]
  - [--mock-data, --tokenizer-type, NullTokenizer, --vocab-size, "{vocab}", --num-workers, "0"]
  - [--data-cache-path, "{scratch}/data", --log-interval, "1", --eval-iters, "0", --eval-interval, "1000"]
  # Dropout masks and the vocabulary's padding would depend on the layout.
  - [--hidden-dropout, "0", --attention-dropout, "0", --make-vocab-size-divisible-by, "{(512 // tp)}"]
  # Local layers, and none of the fusions that need Apex or TransformerEngine.
  - [--transformer-impl, local, --no-persist-layer-norm, --no-gradient-accumulation-fusion]
  - [--no-masked-softmax-fusion, --no-rope-fusion, --no-bias-gelu-fusion, --no-bias-dropout-fusion]
  - {when: dist_opt, args: [--use-distributed-optimizer]}
  - {when: overlap has grad, args: [--overlap-grad-reduce]}
  - {when: overlap has param and dist_opt, args: [--overlap-param-gather]}
env:
  CUDA_DEVICE_MAX_CONNECTIONS: 1
  CUBLAS_WORKSPACE_CONFIG: ":4096:8"
  TORCHINDUCTOR_COMPILE_THREADS: 1 # or every rank starts a compiler on every core
# Where these are installed, Megatron takes their fused optimizers and norms, which `exact` refuses.
probe: {cpu_for_cuda: true, hide: [transformer_engine, apex]}
worker: ["{python}", -m, fp8check.worker]
runs_per_gpu: 8

keys:
  numerics: {type: enum, values: [exact, native], default: exact}
  steps: {type: int, default: 6, min: 1, aliases: [train_iters]}
  seed: {type: int, default: 1234, min: 1}
  layers: {type: int, default: 2, min: 1, aliases: [num_layers]}
  hidden: {type: int, default: 64, min: 16, aliases: [hidden_size]}
  heads: {type: int, default: 4, min: 1, aliases: [num_attention_heads]}
  seq: {type: int, default: 32, min: 2, aliases: [seq_length]}
  vocab: {type: int, default: 500, min: 16}
  micro_batch: {type: int, default: 1, min: 1, aliases: [micro_batch_size]}
  global_batch: {type: int, default: 4, min: 1, aliases: [global_batch_size]}
  lr: {type: float, default: 1e-3}
  tp: {type: int, default: 1, min: 1, aliases: [tensor_model_parallel_size]}
  pp: {type: int, default: 1, min: 1, aliases: [pipeline_model_parallel_size]}
  dp: {type: int, default: 1, min: 1, aliases: [data_parallel_size]}
  dist_opt: {type: bool, default: off, aliases: [use_distributed_optimizer]}
  overlap: {type: flags, values: [grad, param], default: off}

invalid:
  - when: heads % tp != 0 or 512 % tp != 0
    reason: "{heads} heads, and a vocabulary padded to 512s, cannot be split over {tp} ranks"
    remedy: choose a power of two that divides heads
  - when: layers % pp != 0
    reason: "{layers} layers cannot be split into {pp} stages"
    remedy: make layers a multiple of pp
  - when: global_batch % (micro_batch * dp) != 0
    reason: "a batch of {global_batch} is not whole microbatches of {micro_batch} on {dp} ranks"
    remedy: make global_batch a multiple of micro_batch * dp
  - when: overlap != on and overlap has param and not (dist_opt and overlap has grad)
    reason: Megatron overlaps the gather only with the distributed optimizer and overlapped reductions
    remedy: set dist_opt, and overlap to grad+param

baseline:
  - set: {tp: 1, pp: 1, dp: 1, dist_opt: off, overlap: off}

features:
  tp: tp > 1
  pp: pp > 1
  dp: dp > 1
  dist_opt: dist_opt
  overlap.grad: overlap has grad
  overlap.param: {when: steps > 2, ran: overlap has param and dist_opt}
checks: [{when: ranks > 1, value: replicas}]
