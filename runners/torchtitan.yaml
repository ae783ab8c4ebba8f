description: torchtitan's own train.py, with FSDP2, TP, PP, CP, EP and torchao's float8
command:
  - ["{python}", -m, torchtitan.train]
  - {when: job_config != "", args: [--job.config_file, "{job_config}"]}
  - [--job.dump_folder, "{scratch}", --debug.seed, "{seed}"]
  - [--experimental.custom_import, fp8check.trainers.torchtitan_extras]
  - [--model.name, "{model}", --model.flavor, "{flavor}"]
  - [--model.hf_assets_path, "{scratch}", --training.dataset, counting]
  - [--training.seq_len, "{seq}", --training.global_batch_size, "{global_batch}"]
  - [--training.local_batch_size, "{if(pp > 1, global_batch // dp, micro_batch)}"]
  - [--training.mixed_precision_param, "{precision|precision}"]
  - {when: resume_at == 0, args: [--training.steps, "{steps}"]}
  - [--optimizer.lr, "{lr}", --optimizer.implementation, "{optimizer_kernel}"]
  - [--lr_scheduler.total_steps, "{steps}", --lr_scheduler.warmup_steps, "2"]
  - [--metrics.log_freq, "1", --metrics.disable_color_printing]
  - [--comm.trace_buf_size, "0", --comm.train_timeout_seconds, "600"]
  - [--parallelism.data_parallel_shard_degree, "{dp // dp_replicate}"]
  - [--parallelism.data_parallel_replicate_degree, "{dp_replicate}"]
  - [--parallelism.fsdp_reshard_after_forward, "{reshard}"]
  - [--parallelism.tensor_parallel_degree, "{tp}"]
  - {when: not loss_parallel, args: [--parallelism.disable_loss_parallel]}
  - [--parallelism.pipeline_parallel_degree, "{pp}"]
  - [--parallelism.pipeline_parallel_schedule, "{schedule|schedule}"]
  - [--parallelism.pipeline_parallel_microbatch_size, "{micro_batch}"]
  - [--parallelism.context_parallel_degree, "{cp}"]
  - {when: not cp_balance, args: [--parallelism.context_parallel_load_balancer, None]}
  - [--parallelism.expert_parallel_degree, "{ep}"]
  - [--parallelism.expert_tensor_parallel_degree, "{etp}"]
  - [--activation_checkpoint.mode, "{recompute|recompute}"]
  - {when: recompute == ops, args: [--activation_checkpoint.selective_ac_option, op]}
  - when: fp8 != off
    args: [--model.converters, quantize.linear.float8, --quantize.linear.float8.filter_fqns, "output,router.gate"]
  - {when: fp8 != off and device == cpu, args: [--quantize.linear.float8.emulate]}
  - {when: "fp8 not in [off, current]", args: [--quantize.linear.float8.recipe_name, "{fp8|recipe}"]}
  - {when: fp8_param_gather, args: [--quantize.linear.float8.enable_fsdp_float8_all_gather]}
  - when: fp8_param_gather and precompute_scales
    args: [--quantize.linear.float8.precompute_float8_dynamic_scale_for_fsdp]
maps:
  precision: {bf16: bfloat16, fp32: float32}
  schedule:
    {1f1b: 1F1B, gpipe: GPipe, interleaved: Interleaved1F1B, zero_bubble: InterleavedZeroBubble, zbv: ZBVZeroBubble}
  recompute: {off: none, layers: selective, ops: selective, full: full}
  recipe: {rowwise: rowwise, rowwise_gw_hp: rowwise_with_gw_hp}
env: {HF_HUB_OFFLINE: 1}
# torchtitan chooses its device as it is imported, so the worker imports only what it builds on.
worker:
  - ["{python}", -m, fp8check.worker, datasets, tokenizers, torchdata.stateful_dataloader, tyro, torchao.float8]
  - [torch.distributed.fsdp, torch.distributed.checkpoint, torch.distributed.pipelining, torch._inductor.compile_fx]
probe: true
reads_config: on
runs_per_gpu: 4

keys:
  numerics: {type: enum, values: [exact, native], default: exact}
  steps: {type: int, default: 3, min: 2}
  seed: {type: int, default: 0, min: 0}
  job_config: {type: path, default: "", help: a TOML file of yours; the other keys override it}
  model: {type: enum, values: [llama3, llama4], default: llama3, help: llama4 has experts in every second layer}
  flavor: {type: string, default: tiny, help: "one of torchtitan's, or tiny for the sizes below"}
  layers: {type: int, default: 2, min: 2, size: on}
  hidden: {type: int, default: 64, min: 32, size: on}
  heads: {type: int, default: 4, min: 1}
  kv_heads: {type: int, default: 2, min: 1}
  vocab: {type: int, default: 128, min: 16, size: on}
  experts: {type: int, default: 4, min: 2}
  topk: {type: int, default: 2, min: 1}
  seq: {type: int, default: 32, min: 16, size: on}
  micro_batch: {type: int, default: 1, min: 1, size: on}
  global_batch: {type: int, default: 4, min: 1, size: on}
  lr: {type: float, default: 1e-3}
  optimizer_kernel: {type: enum, values: [fused, foreach, for-loop], default: fused}
  precision: {type: enum, values: [bf16, fp32], default: bf16, aliases: [mixed_precision_param]}
  dp: {type: int, default: 1, min: 1, aliases: [data_parallel_shard_degree], help: FSDP2 shards times replicas}
  dp_replicate: {type: int, default: 1, min: 1, aliases: [data_parallel_replicate_degree]}
  reshard: {type: enum, values: [default, always, never], default: default, aliases: [fsdp_reshard_after_forward]}
  tp: {type: int, default: 1, min: 1, aliases: [tensor_parallel_degree]}
  loss_parallel: {type: bool, default: on, aliases: [disable_loss_parallel]}
  pp: {type: int, default: 1, min: 1, aliases: [pipeline_parallel_degree]}
  schedule:
    type: enum
    values: [1f1b, gpipe, interleaved, zero_bubble, zbv]
    default: 1f1b
    aliases: [pipeline_parallel_schedule]
  mend_pp_loss: {type: bool, default: off, help: "divides a pipeline's loss by the count of tokens, which 0.2.2 forgets"}
  cp: {type: int, default: 1, min: 1, aliases: [context_parallel_degree]}
  cp_balance: {type: bool, default: on, aliases: [context_parallel_load_balancer]}
  ep: {type: int, default: 1, min: 1, aliases: [expert_parallel_degree], help: takes its ranks from dp * cp * tp}
  etp: {type: int, default: 1, min: 1, aliases: [expert_tensor_parallel_degree]}
  recompute:
    type: enum
    values: [off, layers, ops, full]
    default: off
    aliases: [activation_checkpoint]
    help: layers and ops are the two selective modes
  fp8:
    type: enum
    values: [off, current, rowwise, rowwise_gw_hp]
    default: off
    aliases: [float8]
    help: torchtitan calls these tensorwise, rowwise and rowwise_with_gw_hp
  fp8_param_gather: {type: bool, default: off, aliases: [enable_fsdp_float8_all_gather]}
  precompute_scales: {type: bool, default: on, aliases: [precompute_float8_dynamic_scale_for_fsdp]}
  resume_at: {type: int, default: 0, min: 0, help: save after this step and go on in a new launch}

invalid:
  - when: flavor == tiny and (hidden % (2 * heads) != 0 or heads % kv_heads != 0 or kv_heads % tp != 0)
    reason: "{heads} heads and {kv_heads} key heads cannot be cut from {hidden} features and split over {tp} ranks"
    remedy: choose a tp that divides kv_heads, kv_heads that divide heads, and heads of an even size
  - when: global_batch % (micro_batch * dp) != 0
    reason: "a batch of {global_batch} is not whole microbatches of {micro_batch} on {dp} ranks"
    remedy: make global_batch a multiple of micro_batch * dp
  - when: seq % (2 * cp * tp) != 0
    reason: "{seq} tokens cannot be split over 2 * cp * tp"
    remedy: make seq a multiple of that
  - when: dp % dp_replicate != 0 or (dp == dp_replicate and dp > 1 and cp == 1 and tp * pp > 1)
    reason: replicas are part of dp, and go with TP or PP only where FSDP2 shards them
    remedy: make dp a larger multiple of dp_replicate
  - when: reshard != default and dp * cp == dp_replicate
    reason: reshard has no effect without FSDP2
    remedy: raise dp or cp
  - when: (not loss_parallel and tp == 1) or (not cp_balance and cp == 1) or (schedule != "1f1b" and pp == 1)
    reason: loss_parallel, cp_balance and schedule have no effect without tp, cp and pp
    remedy: leave them at their defaults
  - when: pp > 1 and (global_batch < micro_batch * dp * pp or (flavor == tiny and layers + 2 < pp * if(schedule in ["1f1b", gpipe], 1, 2)))
    reason: "a pipeline of {pp} ranks needs a microbatch for each rank, and a layer for each inner stage"
    remedy: raise global_batch or layers
  - when: ep > 1 and (model != llama4 or experts % ep != 0 or (dp // dp_replicate * cp * tp) % (ep * etp) != 0)
    reason: "{ep} ranks cannot share these experts"
    remedy: take llama4, and an ep that divides experts, with ep * etp dividing the shards * cp * tp
  - when: etp > 1 and (etp != tp or ep == 1)
    reason: experts are split over all of tp or not at all, and always so without ep
    remedy: set etp to 1, or to tp with ep above 1
  - when: fp8 != off and flavor == tiny and ((hidden // heads * kv_heads) % (16 * tp) != 0 or (micro_batch * seq) % (16 * cp) != 0)
    reason: FP8 GEMMs need dimensions that are multiples of 16
    remedy: make the key heads' features / tp and micro_batch * seq / cp multiples of 16
  - when: fp8_param_gather and (fp8 != current or dp == dp_replicate)
    reason: torchtitan gathers FP8 weights only with per-tensor scales, and where dp shards them
    remedy: set fp8 to current, and raise dp
  - when: not precompute_scales and not fp8_param_gather
    reason: precompute_scales has no effect without fp8_param_gather
    remedy: leave it on
  - when: resume_at >= steps
    reason: "nothing is left to resume after step {resume_at}"
    remedy: make resume_at less than steps

requires:
  - packages: {torch: ">=2.11", torchtitan: "==0.2.2"}
  - {when: fp8 != off, packages: {torchao: ">=0.18"}}
  - {when: fp8 != off and device == cuda, compute_capability: 8.9}
  - {when: cp > 1 and numerics == exact and device == cuda, refuse: no ring attention on a GPU has float64; use native or the CPU}

phases:
  - name: save
    when: resume_at > 0
    args: [--training.steps, "{resume_at}", --checkpoint.enable, --checkpoint.no_last_save_model_only]
    last_step: resume_at
  - name: resume
    when: resume_at > 0
    args: [--training.steps, "{steps}", --checkpoint.enable, --checkpoint.load_only]

baseline:
  - set: {dp: 1, dp_replicate: 1, reshard: default, tp: 1, loss_parallel: on, pp: 1, schedule: 1f1b}
  - set: {ep: 1, etp: 1, recompute: off, optimizer_kernel: fused, resume_at: 0, mend_pp_loss: off}
  - set: {cp: 1, cp_balance: on}
    when: fp8 == off or fp8 == rowwise_gw_hp or numerics == native
    reason: each CP rank scales its own tokens
  - set: {fp8_param_gather: off, precompute_scales: on}
twin:
  - set: {recompute: off, resume_at: 0}

features:
  fp8: fp8 != off
  fp8_param_gather: fp8_param_gather
  fsdp: dp * cp > dp_replicate or ep > 1
  dp: {when: ep == 1, ran: dp * cp > 1}
  hsdp: dp_replicate > 1 and dp * cp > dp_replicate
  tp: tp > 1
  loss_parallel: tp > 1 and loss_parallel
  pp: pp > 1
  cp: cp > 1
  experts: model == llama4
  ep: ep > 1
  etp: etp > 1
  recompute: recompute != off
  checkpoint.save: resume_at > 0
  checkpoint.load: resume_at > 0
checks: [{when: ranks > 1, value: replicas}, {when: fp8 != off, value: quantization}]
recipe:
  - {scaling: none}
  - {when: fp8 != off, names: &projections [
      "layers.*.attention.w*.weight", "layers.*.feed_forward.w*.weight", "layers.*.shared_experts.w*.weight"],
     scaling: torchao, format: E4M3, require: [fp8, fp8_columnwise]}
  - {when: fp8 == rowwise, names: *projections, scaling: rowwise}
  - {when: fp8 == rowwise_gw_hp, names: *projections, scaling: rowwise, columnwise_tile: [0, 0]}
