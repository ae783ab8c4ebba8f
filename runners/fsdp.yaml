description: a small decoder under FSDP1, which is PyTorch's FullyShardedDataParallel
extends: ./_small-gpt.yaml
command: ["{python}", -m, fp8check.trainers.fsdp_gpt]
probe: {cpu_for_cuda: true}
worker:
  - ["{python}", -m, fp8check.worker]
  - {when: device == cpu, args: --cpu-for-cuda}
  - [torch.distributed.fsdp, torch.distributed.checkpoint.state_dict]

keys:
  sharding:
    type: enum
    values: [off, full_shard, shard_grad_op, no_shard, hybrid_shard]
    default: off
    aliases: [sharding_strategy]
    help: off trains with no wrapper
  orig_params: {type: bool, default: off, aliases: [use_orig_params]}
  wrap_layers: {type: bool, default: off, aliases: [auto_wrap_policy], help: each layer has its own flat parameter}
  prefetch: {type: bool, default: off, aliases: [forward_prefetch, backward_prefetch]}
  offload: {type: bool, default: off, aliases: [cpu_offload]}
  no_sync: {type: bool, default: off, help: only a step's last microbatch reduces gradients}

invalid:
  - when: sharding == off and (dp > 1 or orig_params or wrap_layers or prefetch or offload or no_sync)
    reason: these are options of FSDP
    remedy: choose a sharding
  - when: dp == 1 and sharding not in [off, no_shard]
    reason: FSDP shards nothing on one rank
    remedy: set dp to 2
  - when: sharding == hybrid_shard and dp % 2 != 0
    reason: the ranks form two replicas
    remedy: make dp even
  - when: no_sync and accum == 1
    reason: the only microbatch must reduce its gradients
    remedy: set accum to 2
  - when: offload and accum > 1 and not no_sync
    reason: with offloaded parameters, FSDP keeps only the last reduced gradient
    remedy: turn no_sync on

requires:
  - {when: fp8 != off, packages: {torchao: ">=0.18"}}

baseline:
  - set: {wrap_layers: off, prefetch: off, offload: off, no_sync: off}
  - {set: {sharding: off, orig_params: off}, when: numerics == exact or precision == fp32}
  - {set: {sharding: no_shard}, when: numerics == native and precision != fp32} # it also casts

features:
  dp: dp > 1
  fsdp: sharding not in [off, no_shard]
  hsdp: sharding == hybrid_shard
  offload: offload
