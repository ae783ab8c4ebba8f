description: a small decoder in DeepSpeed's engine, with ZeRO 0 to 3
extends: ./_small-gpt.yaml
command: ["{python}", -m, fp8check.trainers.deepspeed_gpt]
worker: ["{python}", -m, fp8check.worker, deepspeed, torchao.float8]
env: {DS_ACCELERATOR: "{device}"}

keys:
  zero: {type: int, default: 0, min: 0, max: 3, aliases: [stage]}
  zero_init: {type: bool, default: off, help: the model is partitioned as it is made}
  offload: {type: bool, default: off, aliases: [offload_optimizer]}
  overlap: {type: bool, default: off, aliases: [overlap_comm]}
  contiguous_gradients: {type: bool, default: on}
  reduce_scatter: {type: bool, default: on}
  round_robin: {type: bool, default: off, aliases: [round_robin_gradients]}
  bucket: {type: int, default: 100000, min: 2, aliases: [reduce_bucket_size], help: "elements in a bucket, and in a sub-group of ZeRO-3"}
  fp32_gradients: {type: bool, default: off, aliases: [grad_accum_dtype], help: 16-bit gradients are summed in fp32}
  manual_boundary: {type: bool, default: off, help: "the script marks a step's last microbatch, as Accelerate does"}

invalid:
  - when: zero_init and zero != 3
    reason: zero.Init partitions parameters, which only ZeRO-3 does
    remedy: set zero to 3
  - when: zero == 0 and (offload or overlap or round_robin or not contiguous_gradients or not reduce_scatter or fp32_gradients)
    reason: these are options of ZeRO
    remedy: set zero to 1, 2 or 3
  - when: fp32_gradients and precision == fp32
    reason: the gradients are in fp32 already
    remedy: set precision to bf16

requires:
  - packages: {deepspeed: ">=0.18"}
  - {when: fp8 != off, packages: {torchao: ">=0.18"}}

baseline:
  - set:
      {zero_init: off, offload: off, overlap: off, contiguous_gradients: on, reduce_scatter: on,
       round_robin: off, bucket: 100000, fp32_gradients: off, manual_boundary: off}
  - {set: {zero: 0, precision: fp32}, when: numerics == exact or precision == fp32}
  # Without ZeRO, DeepSpeed's 16-bit optimizer takes an idle step that decays the masters.
  - {set: {zero: 1}, when: numerics == native and precision != fp32}

features:
  dp: dp > 1
  accumulation: accum > 1
  zero.optimizer: zero >= 1
  zero.gradients: zero >= 2
  zero.parameters: zero == 3
  offload: offload
  checkpoint.load: resume_at > 0
