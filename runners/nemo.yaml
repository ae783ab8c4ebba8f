description: A recipe of NeMo's Megatron-Bridge, cut down by Hydra overrides. See docs/nemo.md.
extends: megatron-core # its keys, rules and baselines
reads_config: off

command: ["{python}", -m, fp8check.trainers.nemo_recipe, "{nemo_recipe}"]
args: # a manifest that extends this one with another script keeps these
  # Sizes. The rest of the model is the recipe's.
  - ["model.num_layers={layers}", "model.hidden_size={hidden}", "model.ffn_hidden_size={if(ffn > 0, ffn, 4 * hidden)}"]
  - ["model.num_attention_heads={heads}", "model.num_query_groups={if(kv_heads > 0, kv_heads, heads)}", "model.kv_channels={hidden // heads}"]
  - ["model.seq_length={seq}", "dataset.sequence_length={seq}", "model.vocab_size={vocab}", model.hidden_dropout=0.0, model.attention_dropout=0.0]
  - {when: experts > 0, args: ["model.num_moe_experts={experts}", "model.moe_router_topk={topk}", "model.moe_ffn_hidden_size={hidden}"]}
  # The first three need Apex.
  - [model.gradient_accumulation_fusion=false, model.masked_softmax_fusion=false]
  - [model.use_transformer_engine_full_layer_spec=false, model.cuda_graph_impl=none]

  # Data and optimizer
  - [tokenizer.tokenizer_type=NullTokenizer, tokenizer.tokenizer_model=null, "tokenizer.vocab_size={vocab - 1}"]
  - [dataset.blend=null, dataset.blend_per_split=null, dataset.num_workers=0, "dataset.path_to_cache='{scratch}/data'", "rng.seed={seed}"]
  - ["train.train_iters={steps}", "train.micro_batch_size={micro_batch}", "train.global_batch_size={global_batch}"]
  - ["optimizer.lr={lr}", "optimizer.clip_grad={clip}", scheduler.lr_warmup_iters=0, scheduler.lr_decay_iters=null]
  - [logger.log_interval=1, logger.tensorboard_dir=null, logger.log_timers_to_tensorboard=false, logger.wandb_project=null]

  # A recipe may hold a precision's name alone, so the whole of it is replaced.
  - ["~mixed_precision", +mixed_precision._target_=megatron.bridge.training.mixed_precision.MixedPrecisionConfig, +mixed_precision.bf16=true]
  - ["+mixed_precision.params_dtype={_target_:torch.bfloat16,_call_:false}", "+mixed_precision.pipeline_dtype={_target_:torch.bfloat16,_call_:false}"]
  - {when: backward_scale > 1, args: "+mixed_precision.loss_scale={backward_scale}"}
  - when: fp8 != off
    args:
      - "+mixed_precision.fp8={if(fp8_format == hybrid or fp8_format == auto and fp8 in [delayed, current], 'hybrid', 'e4m3')}"
      - ["+mixed_precision.fp8_recipe={fp8|nemo}", "+mixed_precision.fp8_margin={fp8_margin}"]
      - ["+mixed_precision.fp8_amax_history_len={fp8_history}", "+mixed_precision.fp8_amax_compute_algo={fp8_algorithm}"]
  - {when: fp8_param_gather, args: +mixed_precision.fp8_param_gather=true}
  - {when: fp8_param_gather and fp8 == mxfp8, args: +mixed_precision.reuse_grad_buf_for_mxfp8_param_ag=true}

  # Layout
  - ["model.tensor_model_parallel_size={tp}", "model.sequence_parallel={if(sp and tp > 1, 'true', 'false')}"]
  - ["model.pipeline_model_parallel_size={pp}", "model.virtual_pipeline_model_parallel_size={if(vpp > 1, vpp, 'null')}", model.pipeline_model_parallel_layout=null]
  - ["model.context_parallel_size={cp}", "model.expert_model_parallel_size={ep}", model.expert_tensor_parallel_size=null]
  - ["optimizer.use_distributed_optimizer={dist_opt|true_false}", "ddp.use_distributed_optimizer={dist_opt|true_false}"]
  - [comm_overlap=null, "ddp.bucket_size={bucket_size}", "ddp.overlap_grad_reduce={if(overlap has grad, 'true', 'false')}"]
  - "ddp.overlap_param_gather={if(overlap has param and dist_opt, 'true', 'false')}"
  - {when: overlap has p2p and vpp > 1, args: [model.overlap_p2p_comm=true, model.batch_p2p_comm=false]}
  - "model.recompute_granularity={recompute|nemo}"
  - {when: "recompute in [full, on]", args: [model.recompute_method=uniform, model.recompute_num_layers=1]}

  # Between steps
  - ["train.eval_iters={min(eval_at, 1)}", "train.eval_interval={if(eval_at > 0, eval_at, steps + 1)}"]
  - [checkpoint.save=null, checkpoint.load=null, checkpoint.pretrained_checkpoint=null]
  - {when: phase == save, args: ["checkpoint.save='{scratch}/checkpoints'", "checkpoint.save_interval={resume_at}", "train.exit_interval={resume_at}"]}
  - {when: phase == resume, args: ["checkpoint.load='{scratch}/checkpoints'", checkpoint.exit_on_missing_checkpoint=true]}
  - {when: resume_tp + resume_pp > 0, args: checkpoint.dist_ckpt_optim_fully_reshardable=true}
maps:
  nemo:
    {delayed: delayed, current: tensorwise, block: blockwise, mxfp8: mxfp8, nvfp4: nvfp4,
     "off": "null", selective: selective, full: full, "on": full}

env: {HF_HUB_OFFLINE: 1}
worker:
  - ["{python}", -m, fp8check.worker, --hide, apex]
  - {when: device == cpu, args: --cpu-for-cuda}
  - {when: numerics == exact or device == cpu, args: --emulate}
  - [megatron.bridge.recipes, megatron.bridge.training.pretrain, megatron.bridge.training.gpt_step]

keys:
  nemo_recipe: {type: string, default: gpt.gpt3_175b.gpt3_175b_pretrain_config, help: a function below megatron.bridge.recipes}
  te: {type: string, default: "on", help: "on, or a version of TransformerEngine"}
  seed: {type: int, default: 1234, min: 1}
  layers: {type: int, default: 2, min: 1, size: on, aliases: [num_layers]}

invalid:
  - {when: te == 'off', reason: NeMo's recipes use TransformerEngine's layers, remedy: set te to on}

requires:
  - packages: {megatron-bridge: ">=0.3"}
  - {when: fp8 == nvfp4, refuse: this manifest does not pass NVFP4 on}
  - {when: overlap has tp and sp and tp > 1, refuse: "this manifest does not set up user buffers: set overlap to grad+param"}
