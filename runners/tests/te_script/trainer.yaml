command: ["{python}", "{here}/faults.py", "{scratch}"]
worker: [{when: device == cpu, args: ["{python}", -m, fp8check.worker, emulated]}]
install: [{when: device == cpu, value: "transformer-engine=={te}"}]
env: {NVTE_ALLOW_UNSAFE_PICKLE_EXTRA_STATE: 1, NVTE_GROUPED_LINEAR_SINGLE_PARAM: 1, TORCHDYNAMO_DISABLE: 1}
probe: {cpu_for_cuda: true}
runs_per_gpu: 16
phases:
  - {name: train, when: resume_at > 0, last_step: resume_at}
  - {name: resume, when: resume_at > 0, set: {resume_at: "{resume_at}"}, args: [--resume]}
keys:
  te: {type: string, default: "2.21.0"}
  numerics: {type: enum, values: [exact, native], default: native}
  steps: {type: int, default: 3}
  hidden: {type: int, default: 96}
  model: {type: enum, values: [modules, tied, layer, ops, experts, grouped_tensor, one_weight], default: modules}
  fp8: {type: enum, values: [delayed, current, block, mxfp8, nvfp4], default: delayed}
  margin: {type: int, default: 0}
  reduce_amax: {type: bool, default: on}
  dp: {type: int, default: 1}
  fsdp: {type: bool, default: off}
  fp8_params: {type: bool, default: off}
  optimizer: {type: enum, values: [adamw, fused, remainders], default: fused}
  cache: {type: bool, default: off}
  recompute: {type: bool, default: off}
  inspect: {type: enum, values: [off, statistics, overrides], default: off}
  resume_at: {type: int, default: 0}
  fault: {type: string, default: none}
requires:
  - {when: "device == cuda and fp8 in [mxfp8, nvfp4]", compute_capability: "10.0"}
features:
  fp8: on
  recompute: recompute
  inspect: inspect != off
  fp8_param_gather: fsdp and fp8_params and dp > 1
checks: [quantization]
recipe:
  - {scaling: "{fp8}", format: E4M3, margin: "{margin}", history: 3}
  - {when: "fp8 in [delayed, current]", names: "*grad_output*", format: E5M2}
  - {when: fp8 == nvfp4, format: E2M1}
  - {when: not reduce_amax, amax_over: ranks}
  - {when: model == one_weight, amax_over: piece}
  - {pattern: '(first|second|proj|experts|ops\.[13])\.weight|(query|key|value|fc.)_weight', require: [fp8, fp8_columnwise, scales, input, grad_output]}
  - {when: inspect == overrides, names: "first.*", scaling: none}
  - {when: inspect == overrides, names: "second.*", scaling: current}
