description: torchao's float8 layers, under DTensor tensor parallelism and FSDP2
command: ["{python}", -m, fp8check.trainers.torchao_gpt]
worker: ["{python}", -m, fp8check.worker, torch.distributed.fsdp, torchao.float8]
probe: true
reads_config: on
runs_per_gpu: 8

keys:
  numerics: {type: enum, values: [exact, native], default: exact}
  steps: {type: int, default: 6, min: 1}
  seed: {type: int, default: 0, min: 0}
  layers: {type: int, default: 2, min: 1, size: on}
  hidden: {type: int, default: 64, min: 16, size: on}
  heads: {type: int, default: 4, min: 1, size: on}
  seq: {type: int, default: 32, min: 16, size: on}
  vocab: {type: int, default: 128, min: 16, size: on}
  micro_batch: {type: int, default: 1, min: 1, size: on}
  global_batch: {type: int, default: 2, min: 1, size: on}
  lr: {type: float, default: 1e-3}
  tp: {type: int, default: 1, min: 1, aliases: [tensor_parallel_degree], help: tensor-parallel size}
  dp: {type: int, default: 1, min: 1, aliases: [data_parallel_shard_degree], help: FSDP2 shards}
  fp8:
    type: enum
    values: [off, current, rowwise, rowwise_gw_hp]
    default: off
    help: torchao calls these tensorwise, rowwise and rowwise_with_gw_hp
  fp8_param_gather:
    type: bool
    default: off
    aliases: [enable_fsdp_float8_all_gather]
    help: FSDP2 gathers FP8 bytes
  precompute_scales:
    type: bool
    default: on
    aliases: [precompute_float8_dynamic_scale_for_fsdp]
    help: with fp8_param_gather, one reduction gives every weight's scale

invalid:
  - when: hidden % heads != 0 or heads % tp != 0
    reason: "{heads} heads cannot be cut from {hidden} features and split over {tp} ranks"
    remedy: choose a tp that divides heads, and heads that divide hidden
  - when: global_batch % (micro_batch * dp) != 0
    reason: "a batch of {global_batch} is not whole microbatches of {micro_batch} on {dp} ranks"
    remedy: make global_batch a multiple of micro_batch * dp
  - when: fp8 != off and (hidden % (16 * tp) != 0 or (micro_batch * seq) % 16 != 0)
    reason: FP8 GEMMs need dimensions that are multiples of 16
    remedy: make hidden / tp and micro_batch * seq multiples of 16
  - when: fp8_param_gather and fp8 != current
    reason: torchao gathers FP8 weights only with per-tensor scales
    remedy: set fp8 to current
  - when: not precompute_scales and not fp8_param_gather
    reason: precompute_scales has no effect without fp8_param_gather
    remedy: leave it on

requires:
  - packages: {torch: ">=2.11", torchao: ">=0.18"}
  - {when: fp8 != off and numerics == native and device == cuda, compute_capability: 8.9}

baseline:
  - set: {tp: 1, dp: 1}
  # In native, the FP8 gather casts the fp32 master, and the plain path its bf16 copy.
  - {set: {fp8_param_gather: off, precompute_scales: on}, when: numerics == exact}

features:
  fp8: fp8 != off
  fp8_param_gather: fp8_param_gather
  tp: tp > 1
  dp: dp > 1
optimizer: {lr: "{lr}", weight_decay: 0.1, decay: all, clip: 1}
checks: [{when: ranks > 1, value: replicas}, {when: fp8 != off, value: quantization}]
recipe:
  - {scaling: none}
  - {when: fp8 != off, names: &projections [
      "layers.*.query.weight", "layers.*.key.weight", "layers.*.value.weight", "layers.*.out.weight",
      "layers.*.gate.weight", "layers.*.up.weight", "layers.*.down.weight"],
     scaling: torchao, format: E4M3, require: [fp8, fp8_columnwise]}
  - {when: fp8 == rowwise, names: *projections, scaling: rowwise}
  - {when: fp8 == rowwise_gw_hp, names: *projections, scaling: rowwise, columnwise_tile: [0, 0]}
