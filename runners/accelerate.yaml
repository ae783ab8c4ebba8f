description: a small decoder under Accelerate, over DDP, FSDP or DeepSpeed, with torchao's or TransformerEngine's FP8
extends: ./_small-gpt.yaml
command: ["{python}", -m, fp8check.trainers.accelerate_gpt]
probe: {cpu_for_cuda: true}
worker:
  - ["{python}", -m, fp8check.worker]
  - {when: device == cpu, args: --cpu-for-cuda}
  - {when: &emulated "fp8 in [delayed, mxfp8] and (device == cpu or numerics == exact)", args: [--emulate, transformer_engine.pytorch]}
  - [accelerate, torchao.float8, torch.distributed.fsdp]
env: {DS_ACCELERATOR: "{device}", NVTE_ALLOW_UNSAFE_PICKLE_EXTRA_STATE: 1}
install_missing:
  - when: *emulated
    value:
      - [transformer-engine==2.21.0, einops==0.8.2, importlib-metadata==8.7.0, zipp==3.23.0]
      - [pydantic==2.12.5, pydantic-core==2.41.5, annotated-types==0.7.0, typing-inspection==0.4.2]

keys:
  wrapper: {type: enum, values: [ddp, fsdp1, fsdp2, zero1, zero2, zero3], default: ddp}
  fp8:
    type: enum
    values: [off, current, rowwise, delayed, mxfp8]
    default: off
    help: current and rowwise are torchao's recipes, and the others TransformerEngine's
  fp8_algorithm: {type: enum, values: [max, most_recent], default: max, aliases: [amax_compute_algo], help: of delayed scaling}
  fp8_param_gather: {type: bool, default: off, aliases: [enable_fsdp_float8_all_gather], help: FSDP2 gathers FP8 bytes}

invalid:
  - when: fp8 != off and precision != bf16
    reason: Accelerate computes in bf16 around FP8
    remedy: set precision to bf16
  - when: fp8_param_gather and (fp8 != current or wrapper != fsdp2)
    reason: torchao gathers FP8 weights only under FSDP2, with per-tensor scales
    remedy: set fp8 to current and wrapper to fsdp2
  - when: "fp8 in [delayed, mxfp8] and recompute"
    reason: PyTorch's recomputation would run TransformerEngine's layers without FP8
    remedy: turn recompute off

requires:
  - packages: {accelerate: ">=1.0"}
  - {when: "wrapper in [zero1, zero2, zero3]", packages: {deepspeed: ">=0.18"}}
  - {when: "fp8 in [current, rowwise]", packages: {torchao: ">=0.18"}}
  - {when: fp8 == mxfp8 and device == cuda and numerics == native, compute_capability: "10.0"}

baseline:
  - set: {wrapper: ddp}
  - {set: {fp8_param_gather: off}, when: numerics == exact}
  - {set: {dp: 1, accum: "{accum * dp}"}, when: fp8 == mxfp8}
  - {set: {dp: 1, accum: 1}, when: off, reason: delayed scales are updated after each microbatch}

features:
  dp: dp > 1
  accumulation: accum > 1
  fsdp: wrapper == fsdp2 or wrapper == fsdp1 and dp > 1
  zero.optimizer: wrapper in [zero1, zero2, zero3]
  zero.gradients: wrapper in [zero2, zero3]
  zero.parameters: wrapper == zero3
  fp8_param_gather: fp8_param_gather and dp > 1
  checkpoint.load: resume_at > 0
recipe:
  - when: "fp8 in [delayed, mxfp8]"
    pattern: 'head|layers\.\d+\.(query|key|value|out|gate|up|down|.*_proj)\.'
    scaling: "{fp8}"
    algorithm: "{fp8_algorithm}"
    format: E4M3
    require: [fp8, fp8_columnwise]
  - {when: "fp8 in [delayed, mxfp8]", names: "*.grad_output*", format: E5M2}
