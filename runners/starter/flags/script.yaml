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

  - {mentions: [init_process_group, init_device_mesh], ranks_are: dp}
  - {mentions: ["launcher:torchrun", "launcher:accelerate", "launcher:deepspeed", "launcher:srun", "launcher:mpirun"], ranks_are: dp}
  - mentions: [DistributedDataParallel, fully_shard]
    fields: {features: "{dp: dp > 1}"}
  - mentions: [parallelize_module]
    unless: [DistributedDataParallel, fully_shard]
    ranks_are: tp
    fields: {features: "{tp: tp > 1}"}
  - mentions: [distributed.pipelining]
    unless: [DistributedDataParallel, fully_shard]
    ranks_are: pp
    fields: {features: "{pp: pp > 1}"}
  - mentions: [nccl, cuda]
    unless: [is_available, gloo]
    fields: {probe: "{cpu_for_cuda: true} # without a GPU, the CPU stands in for one", worker: ""}
  - mentions: [torch.compile(]
    note: "It may call torch.compile, which `numerics: exact` cannot run: turn that off, or set `numerics: native`."
  - mentions: [DistributedSampler]
    flags: &batch
      - {names: [--batch-size, --per-device-train-batch-size, --local-batch-size, --micro-batch-size], set: {global_batch: $}, value: "{global_batch // dp}"}

launchers:
  accelerate:
    - {names: --mixed-precision, set: {ACCELERATE_MIXED_PRECISION: $}}
