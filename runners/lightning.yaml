description: a small decoder under Lightning's Trainer, with its DDP, FSDP, model-parallel and DeepSpeed strategies
extends: ./_small-gpt.yaml
command: ["{python}", -m, fp8check.trainers.lightning_gpt]
probe: {cpu_for_cuda: true}
worker:
  - ["{python}", -m, fp8check.worker]
  - {when: device == cpu, args: --cpu-for-cuda}
  - [lightning, torchao.float8, torch.distributed.fsdp]
env: {DS_ACCELERATOR: "{device}"}

keys:
  strategy: {type: enum, values: [single, ddp, fsdp, model_parallel, zero1, zero2, zero3], default: single}
  tp: {type: int, default: 1, min: 1, aliases: [tensor_parallel_size], help: tensor-parallel size}
  clip_by: {type: enum, values: [norm, value], default: norm, aliases: [gradient_clip_algorithm]}
  clip_value: {type: float, default: 1e-3, min: 0, help: "the limit of each element, with clip_by: value"}

invalid:
  - when: strategy == single and dp > 1
    reason: one device trains alone
    remedy: choose another strategy
  - when: tp > 1 and strategy != model_parallel
    reason: only ModelParallelStrategy has a tensor-parallel mesh
    remedy: set strategy to model_parallel
  - when: heads % tp != 0 or fp8 != off and hidden % (16 * tp) != 0
    reason: "the layers cannot be split over {tp} ranks"
    remedy: choose a tp that divides heads, and under FP8 hidden / 16
  - when: strategy == fsdp and clip_by == norm and clip > 0
    reason: Lightning cannot clip by norm under FSDP
    remedy: set clip to 0, or clip_by to value
  - when: "strategy in [zero1, zero2, zero3] and clip_by == value"
    reason: DeepSpeed clips only by norm
    remedy: set clip_by to norm
  - when: tp > 1 and clip_by == norm and clip > 0
    reason: PyTorch cannot take one norm over weights on two meshes
    remedy: set clip to 0, or clip_by to value

requires:
  - packages: {lightning: ">=2.5"}
  - {when: "strategy in [zero1, zero2, zero3]", packages: {deepspeed: ">=0.18"}}
  - {when: fp8 != off, packages: {torchao: ">=0.18"}}

baseline:
  - set: {strategy: single, tp: 1}

features:
  dp: dp > 1
  tp: tp > 1
  accumulation: accum > 1
  fsdp: strategy == model_parallel or strategy == fsdp and dp > 1
  zero.optimizer: strategy in [zero1, zero2, zero3]
  zero.gradients: strategy in [zero2, zero3]
  zero.parameters: strategy == zero3
  checkpoint.load: resume_at > 0
optimizer: {weight_decay: 0.1, decay: all, clip: "{if(clip_by == norm, clip, 0)}"}
