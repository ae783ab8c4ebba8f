description: what the manifests of DeepSpeed, FSDP1, Lightning, Accelerate and Transformers share
command: ["{python}"]
probe: true
reads_config: on
runs_per_gpu: 8

keys:
  numerics: {type: enum, values: [exact, native], default: exact}
  steps: {type: int, default: 4, min: 1}
  seed: {type: int, default: 0, min: 0}
  layers: {type: int, default: 2, min: 1, size: on}
  hidden: {type: int, default: 32, min: 16, size: on}
  heads: {type: int, default: 2, min: 1, size: on}
  seq: {type: int, default: 16, min: 16, size: on}
  vocab: {type: int, default: 48, min: 16, size: on}
  global_batch: {type: int, default: 8, min: 1, size: on}
  tied: {type: bool, default: off, aliases: [tie_word_embeddings], help: the head shares the embedding's weight}
  lr: {type: float, default: 1e-3}
  clip: {type: float, default: 0.1, min: 0, aliases: [gradient_clipping, max_grad_norm, gradient_clip_val], help: the limit of the global norm; 0 for none}
  dp: {type: int, default: 1, min: 1, help: data-parallel size}
  accum: {type: int, default: 1, min: 1, aliases: [gradient_accumulation_steps, accumulate_grad_batches], help: microbatches of each rank in a step}
  precision: {type: enum, values: [fp32, bf16, fp16], default: fp32}
  scale_power: {type: int, default: 10, min: 0, help: "in fp16, the first loss scale is 2 to this power"}
  fp8: {type: enum, values: [off, current, rowwise], default: off, help: torchao's tensorwise and rowwise recipes}
  recompute: {type: bool, default: off, aliases: [gradient_checkpointing, activation_checkpointing]}
  resume_at: {type: int, default: 0, min: 0, help: "a first launch saves after this step, and a second resumes"}
  save_at: {type: int, default: 0, min: 0, help: set by the phases}
  load: {type: bool, default: off, help: set by the phases}

invalid:
  - when: hidden % heads != 0
    reason: "{heads} heads cannot be cut from {hidden} features"
    remedy: choose heads that divide hidden
  - when: global_batch % (dp * accum) != 0
    reason: "a batch of {global_batch} is not {accum} equal microbatches on each of {dp} ranks"
    remedy: make global_batch a multiple of dp * accum
  - when: fp8 != off and (hidden % 16 != 0 or seq % 16 != 0)
    reason: FP8 GEMMs need dimensions that are multiples of 16
    remedy: make hidden and seq multiples of 16
  - when: precision == fp16 and numerics == exact
    reason: nothing overflows in float64, so `exact` would not test loss scaling
    remedy: set numerics to native
  - when: resume_at >= steps
    reason: nothing is left to train after step {resume_at}
    remedy: make resume_at less than steps

phases:
  - {name: train, when: resume_at > 0, set: {save_at: "{resume_at}"}, last_step: resume_at}
  - {name: resume, when: resume_at > 0, set: {load: on}}

baseline:
  - set: {recompute: off, resume_at: 0}
  - {set: {dp: 1, accum: 1}, when: fp8 == off}
  # An FP8 scale covers a microbatch, so the baseline keeps their size.
  - {set: {dp: 1, accum: "{accum * dp}"}, when: "fp8 in [current, rowwise]"}
  - {set: {precision: fp32}, when: numerics == exact and fp8 == off}
twin:
  - {set: {resume_at: 0}, when: numerics == native}

features:
  fp8: fp8 != off
  recompute: recompute
optimizer: {lr: "{lr}", weight_decay: 0.1, decay: all, clip: "{clip}"}
checks: [update, {when: ranks > 1, value: replicas}, {when: fp8 != off, value: quantization}]
recipe:
  - {scaling: none}
  - when: "fp8 in [current, rowwise]"
    pattern: 'layers\.\d+\.(query|key|value|out|gate|up|down|.*_proj)\.weight'
    scaling: "{if(fp8 == current, 'torchao', 'rowwise')}"
    format: E4M3
    require: [fp8, fp8_columnwise]
