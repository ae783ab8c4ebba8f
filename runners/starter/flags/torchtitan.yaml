# What `init` makes of torchtitan's flags and TOML file. README.md here explains the fields.
stack: torchtitan
mentions: ["script:torchtitan.train\n", "torchtitan/train.py\n"]
notes: [Your model is cut down to two narrow layers on made-up text, and each axis to two ranks.]
toml_key: job_config
config: {steps: 3}
axes: [tp, dp]
args: # whatever the TOML file says
  - "[--compile.no_enable, --validation.no_enable, --profiling.no_enable_profiling, --profiling.no_enable_memory_snapshot]"
  - "[--metrics.no_enable_wandb, --metrics.no_enable_tensorboard]"
  - "{when: resume_at == 0, args: --checkpoint.no_enable}"
flags:
  - {names: --job.config-file, set: {job_config: $}}
  - {names: --model.name, is: [llama3, llama4], set: {model: $}}
  - {names: --model.name, cannot: only llama3 and llama4 have a tiny flavor}
  - {names: --model.converters, is: "*float8*", set: {fp8: current}}
  - {names: --model.converters, is: "*mx*", cannot: no check knows torchao's MX layers}
  - {names: --quantize.linear.float8.recipe-name, is: rowwise, if: fp8, set: {fp8: rowwise}}
  - {names: --quantize.linear.float8.recipe-name, is: rowwise_with_gw_hp, if: fp8, set: {fp8: rowwise_gw_hp}}
  - {names: --quantize.linear.float8.enable-fsdp-float8-all-gather, is: ["", "true"], if: fp8, set: {layout.fp8_param_gather: on}}
  - {names: --parallelism.tensor-parallel-degree, set: {tp: $}}
  - {names: --parallelism.pipeline-parallel-degree, set: {pp: $}}
  - {names: --parallelism.context-parallel-degree, set: {cp: $}}
  - {names: --parallelism.expert-parallel-degree, set: {ep: $}}
  - {names: --activation-checkpoint.mode, is: full, set: {recompute: full}}
  - {names: --activation-checkpoint.mode, is: selective, set: {recompute: layers}}
  - {names: --training.mixed-precision-param, is: float32, set: {precision: fp32}}
  - {names: --compile.enable, is: ["", "true"], note: "`exact` runs no compiled code"}
  - names:
      [--job.*, --model.flavor, --model.converters, --model.*-path, --quantize.*, --parallelism.*, --activation-checkpoint.mode,
       --training.steps, --training.*-batch-size, --training.seq-len, --training.dataset*, --lr-scheduler.*-steps,
       --compile.*, --checkpoint.*, --validation.*, --profiling.*, --metrics.*, --comm.*, --debug.seed]
