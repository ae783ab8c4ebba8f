description: a small Llama under Transformers' Trainer, over DDP, FSDP or DeepSpeed, with FP8 from Accelerate
extends: ./accelerate.yaml
command: ["{python}", -m, fp8check.trainers.transformers_llama]
worker:
  - ["{python}", -m, fp8check.worker]
  - {when: device == cpu, args: --cpu-for-cuda}
  - {when: "fp8 in [delayed, mxfp8] and (device == cpu or numerics == exact)", args: [--emulate, transformer_engine.pytorch]}
  - [transformers.trainer, transformers.models.llama.modeling_llama, torchao.float8]
env:
  HF_HUB_OFFLINE: 1
  ACCELERATE_MIXED_PRECISION: {when: fp8 != off, value: fp8}
  ACCELERATE_FP8_BACKEND: {when: fp8 != off, value: "{if(fp8 == current, 'AO', 'TE')}"}
  ACCELERATE_FP8_AMAX_COMPUTE_ALGO: {when: fp8 == delayed, value: "{fp8_algorithm}"}
  ACCELERATE_FP8_USE_MXFP8_BLOCK_SCALING: {when: fp8 == mxfp8, value: "true"}
  ACCELERATE_FP8_ENABLE_FSDP_FLOAT8_ALL_GATHER: {when: fp8 == current, value: "{fp8_param_gather|true_false}"}

keys:
  padded: {type: bool, default: off, help: samples have different numbers of labels}
  epoch: {type: int, default: 0, min: 0, help: steps in an epoch; 0 makes the run one epoch}
  dropout: {type: float, default: 0, min: 0, aliases: [attention_dropout]}

invalid:
  - when: fp8 == rowwise
    reason: the Trainer cannot pass a torchao recipe to Accelerate
    remedy: set fp8 to current

requires:
  - packages: {transformers: ">=4.45", accelerate: ">=1.0"}
  - {when: "wrapper in [zero1, zero2, zero3]", packages: {deepspeed: ">=0.18"}}
  - {when: fp8 == current, packages: {torchao: ">=0.18"}}
  - {when: fp8 == mxfp8 and device == cuda and numerics == native, compute_capability: "10.0"}

optimizer: {weight_decay: 0.1, decay: matrices, clip: "{clip}"}
recipe:
  # Accelerate leaves a model's first and last linear layers to high precision under torchao.
  - {when: fp8 == current, names: "*.layers.0.self_attn.q_proj.*", scaling: none}
