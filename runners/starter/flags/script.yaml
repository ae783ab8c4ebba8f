# What `init` makes of any training script. README.md here explains the traits and their rows.
traits:
  - stack: a PyTorch script
    fields: {probe: "true", worker: '["{python}", -m, fp8check.worker]'}
    flags:
      - names: [--steps, --iters, --iterations, --max-steps, --max-iters, --num-steps, --num-iters, --num-iterations, --n-steps,
                --train-steps, --train-iters, --max-train-steps, --num-train-steps, --total-steps, --training-steps,
                steps, max-steps, max-iters, "*train*.steps", "*train*.max-steps", "*train*.train-iters"]
        set: {steps: 4}
        value: "{steps}"
      - {names: [--tp, --tp-size, --tp-degree, --tensor-parallel, "*tensor-parallel-size", "*tensor-parallel-degree", "*tensor-model-parallel-size"], set: {tp: $}, value: "{tp}"}
      - {names: [--pp, --pp-size, --pp-degree, --pipeline-parallel, "*pipeline-parallel-size", "*pipeline-parallel-degree", "*pipeline-model-parallel-size"], set: {pp: $}, value: "{pp}"}
      - {names: [--cp, --cp-size, --cp-degree, "*context-parallel-size", "*context-parallel-degree"], set: {cp: $}, value: "{cp}"}
      - {names: [--dp, --dp-size, --dp-degree, "*data-parallel-size", "*data-parallel-degree"], set: {dp: $}, value: "{dp}"}
      - {names: [--world-size], value: "{ranks}"}
      - {names: [--local-rank]}
      # A test must not write over a real run's checkpoints, nor start from them.
      - names: [--out, --output, --out-dir, --output-dir, --save, --save-dir, --save-path, --checkpoint-dir, --ckpt-dir, --log-dir, --logging-dir, out-dir, output-dir]
        value: "{scratch}/output"

  # Whether it runs on several ranks, and what they are
  - {mentions: [init_process_group, init_device_mesh, "launcher:torchrun", "launcher:srun", "launcher:mpirun"], ranks_are: dp}
  - mentions: [DistributedDataParallel, fully_shard, FullyShardedDataParallel]
    fields: {features: "{dp: dp > 1}"}
  - mentions: [parallelize_module]
    unless: [DistributedDataParallel, fully_shard]
    ranks_are: tp
    fields: {features: "{tp: tp > 1}"}
  - mentions: [distributed.pipelining]
    unless: [DistributedDataParallel, fully_shard]
    ranks_are: pp
    fields: {features: "{pp: pp > 1}"}

  - mentions: [nccl, .cuda(, '"cuda', "'cuda"]
    unless: [is_available, gloo]
    fields: &stand-in
      probe: "{cpu_for_cuda: true} # without a GPU, the CPU stands in for one"
      worker: '["{python}", -m, fp8check.worker, {when: device == cpu, args: --cpu-for-cuda}]'
  - mentions: [torch.compile(]
    note: "It may call torch.compile, which `numerics: exact` cannot run: turn that off, or set `numerics: native`."
  - mentions: [DistributedSampler, accelerator.prepare]
    flags:
      - &rank-batch
        names: [--batch-size, --train-batch-size, --per-device-train-batch-size, --local-batch-size, --micro-batch-size, data.batch-size, --data.batch-size]
        set: {global_batch: $}
        value: "{global_batch // dp}"

  - mentions: [deepspeed.initialize, "launcher:deepspeed", "flag:--deepspeed"]
    stack: a DeepSpeed script
    ranks_are: dp
    env: {DS_ACCELERATOR: "{device}"}
    fields: {features: "{dp: dp > 1}"}
    note: Its DeepSpeed config must state train_batch_size, and leave the microbatch's size or their number open, so that dp does not change the batch.
  - mentions: [Accelerator(, "launcher:accelerate"]
    stack: an Accelerate script
    ranks_are: dp
    fields: {<<: *stand-in, features: "{dp: dp > 1}"}
  - mentions: [TrainingArguments, SFTConfig]
    stack: a script for Transformers' Trainer
    ranks_are: dp
    fields: {<<: *stand-in, features: "{dp: dp > 1}"}
    flags:
      - {names: --per-device-train-batch-size, set: {global_batch: $}, value: "{global_batch // dp}"}
      - {names: --report-to, value: none}
      - {names: [--push-to-hub, --hub-*, --resume-from-checkpoint], note: a test leaves it out}
  - mentions: ["flag:--devices", "flag:trainer.devices", "flag:--trainer.devices"]
    stack: a Lightning script
    ranks_are: dp
    fields: {<<: *stand-in, features: "{dp: dp > 1}"}
    flags:
      - *rank-batch
      - {names: ["*devices"], value: "{ranks}"}
      - {names: ["*num-nodes"], value: "1"}
      - {names: [exp-manager.exp-dir, exp-manager.explicit-log-dir, "*default-root-dir"], value: "{scratch}/output"}

launchers:
  accelerate:
    - {names: --mixed-precision, set: {ACCELERATE_MIXED_PRECISION: $}}
    - {names: --gradient-accumulation-steps, set: {ACCELERATE_GRADIENT_ACCUMULATION_STEPS: $}}
    - {names: --fp8-backend, set: {ACCELERATE_FP8_BACKEND: $}}
    - {names: --use-fsdp, set: {ACCELERATE_USE_FSDP: "true"}}
    - {names: --fsdp-version, set: {FSDP_VERSION: $}}
    - {names: --fsdp-auto-wrap-policy, set: {FSDP_AUTO_WRAP_POLICY: $}}
    - {names: --fsdp-transformer-layer-cls-to-wrap, set: {FSDP_TRANSFORMER_CLS_TO_WRAP: $}}
    - {names: --use-deepspeed, set: {ACCELERATE_USE_DEEPSPEED: "true", DS_ACCELERATOR: "{device}"}}
    - {names: --zero-stage, set: {ACCELERATE_DEEPSPEED_ZERO_STAGE: $}}
    - {names: --deepspeed-config-file, set: {ACCELERATE_DEEPSPEED_CONFIG_FILE: $}}
    - names: [--config-file, --fsdp-*, --fp8-*, --offload-*, --zero3-*, --dynamo-*, --parallelism-config-*]
      note: the launcher does not run, so put the variables that this sets under `env`
