description: megatron-core's GPT, on its local layers or on TransformerEngine's. See docs/megatron.md.
command: ["{python}", -m, fp8check.trainers.megatron_gpt]
reads_config: on

x-conditions:
  - &on-te te != 'off' or fp8 != off
  - &on-local-layers te == 'off' and fp8 == off
  - &emulated (te != 'off' or fp8 != off) and (numerics == exact or device == cpu)
  - &not-overridden fp8_off_layers == off and fp8_off_gemms == off and current_tensors == off and fake_quant == off

env:
  CUDA_DEVICE_MAX_CONNECTIONS: "{if(fsdp, 8, 1)}" # Megatron demands 1, and Megatron-FSDP more
  CUBLAS_WORKSPACE_CONFIG: ":4096:8"
  NVTE_ALLOW_UNSAFE_PICKLE_EXTRA_STATE: 1 # a case loads only the amax histories that it saved itself
  NVTE_ALLOW_NONDETERMINISTIC_ALGO: 0
  TORCH_COMPILE_DISABLE: "{if(compile, 0, 1)}"
  TORCHINDUCTOR_COMPILE_THREADS: 1 # or every rank starts a compiler on every core
probe:
  cpu_for_cuda: true
  samples: interleaved
  whole_up_to: "{whole_up_to}"
  # Megatron takes fused optimizers and norms from whichever of these is installed.
  hide: [apex, "{if(te == 'off' and fp8 == off, 'transformer_engine', 'apex')}"]
  first_step: "{if(fp16 and phase == resume, resume_at + 1, 0)}" # Adam does not count skipped steps
worker:
  - ["{python}", -m, fp8check.worker, --hide, apex]
  - {when: device == cpu, args: --cpu-for-cuda}
  - {when: *on-local-layers, args: [--hide, transformer_engine]}
  - {when: *emulated, args: --emulate}
  - {when: checkout and folder == '', args: [--path, "{env.MEGATRON_LM_DIR}", megatron.training]}
  - {when: checkout and folder != '', args: [--path, "{here}/{folder}", megatron.training]}
  - [megatron.core.models.gpt.gpt_layer_specs, megatron.core.optimizer]
runs_per_gpu: 8

# Real kernels come only from the user's own TransformerEngine.
install:
  - when: te != 'off' and te != 'on' and (numerics == exact or device == cpu)
    value: "transformer-engine=={te}"
install_missing:
  - {when: not checkout, value: megatron-core==0.16.1}
  - {when: checkout, value: [six==1.17.0, regex==2026.12.28, pybind11==3.0.1]}
  - [packaging==25.0, pyyaml==6.0.3, einops==0.8.2, psutil==7.1.3]
  - when: *emulated
    value:
      - [transformer-engine==2.21.0, importlib-metadata==8.7.0, zipp==3.23.0]
      - [pydantic==2.12.5, pydantic-core==2.41.5, annotated-types==0.7.0, typing-inspection==0.4.2]
  - {when: *on-te, value: nvdlfw-inspect==0.2.2}

keys:
  numerics: {type: enum, values: [exact, native], default: exact}
  te: {type: string, default: "off", aliases: [transformer_impl], help: "TransformerEngine's layers: off, on, or a version. An FP8 recipe turns them on"}
  compile: {type: bool, default: off, aliases: [jit_fuser], help: torch.compile builds the functions that Megatron marks with jit_fuser}
  cuda_graphs: {type: enum, values: [off, local], default: off, aliases: [cuda_graph_impl], help: Megatron replays each layer as a CUDA graph}
  reference: {type: bool, default: off, help: "the core repeats the run, and must hold the same FP8 bytes"}
  whole_up_to: {type: int, default: 2097152, min: 0, help: "in native, a matrix of more elements is recorded as an excerpt"}
  checkout: {type: bool, default: off, help: "set by megatron-lm, whose megatron-core is that of $MEGATRON_LM_DIR"}
  folder: {type: string, default: "", help: "that checkout from the manifest's folder, in the place of $MEGATRON_LM_DIR"}
  routing: {type: enum, values: [token, rank, batch], default: token, help: "says which tokens the router's `args` weigh together: a rank's under sinkhorn, a batch's under global_aux_loss"}

  # Model
  layers: {type: int, default: 4, min: 1, size: on, aliases: [num_layers]}
  hidden: {type: int, default: 64, min: 16, size: on, aliases: [hidden_size]}
  heads: {type: int, default: 4, min: 1, size: on, aliases: [num_attention_heads]}
  kv_heads: {type: int, default: 0, min: 0, aliases: [num_query_groups], help: key and value heads; 0 is one for each head}
  ffn: {type: int, default: 0, min: 0, size: on, aliases: [ffn_hidden_size], help: width of the MLP and of each expert; 0 is 4 * hidden}
  seq: {type: int, default: 32, min: 2, size: on, aliases: [seq_length]}
  vocab: {type: int, default: 128, min: 16, size: on, aliases: [vocab_size]}
  pad_vocab: {type: int, default: 1, min: 1, aliases: [make_vocab_size_divisible_by], help: the embedding's rows are a multiple of this}
  norm: {type: enum, values: [layernorm, rmsnorm], default: layernorm, aliases: [normalization]}
  activation: {type: enum, values: [gelu, swiglu], default: gelu}
  swiglu: {type: bool, default: off, help: "Megatron's name for activation: swiglu"}
  position: {type: enum, values: [learned, rope], default: learned, aliases: [position_embedding_type]}
  bias: {type: bool, default: on, aliases: [add_bias_linear]}
  qk_norm: {type: bool, default: off, aliases: [qk_layernorm]}
  tied: {type: bool, default: on, aliases: [share_embeddings_and_output_weights]}
  mla: {type: bool, default: off, aliases: [multi_latent_attention], help: both latents are as wide as hidden}
  mtp: {type: int, default: 0, min: 0, aliases: [mtp_num_layers], help: layers of multi-token prediction}
  experts: {type: int, default: 0, min: 0, aliases: [num_experts, num_moe_experts]}
  topk: {type: int, default: 2, min: 2, aliases: [moe_router_topk]}
  grouped_gemm: {type: bool, default: off, aliases: [moe_grouped_gemm]}
  expert_bias: {type: bool, default: off, aliases: [moe_router_enable_expert_bias], help: sigmoid scores and a bias that balances the load}
  aux_loss: {type: float, default: 0, min: 0, aliases: [moe_aux_loss_coeff], help: weight of the load-balancing loss of each sequence}

  # Data and optimizer
  seed: {type: int, default: 0, min: 0}
  steps: {type: int, default: 6, min: 1, aliases: [train_iters]}
  micro_batch: {type: int, default: 1, min: 1, size: on, aliases: [micro_batch_size]}
  global_batch: {type: int, default: 4, min: 1, size: on, aliases: [global_batch_size]}
  lr: {type: float, default: 1e-3}
  weight_decay: {type: float, default: 0.1, min: 0}
  clip: {type: float, default: 1, min: 0, aliases: [clip_grad]}
  fp16: {type: bool, default: off, help: fp16 with dynamic loss scaling in the place of bf16}
  loss_scale: {type: float, default: 65536, min: 1, aliases: [initial_loss_scale], help: the first one under fp16}
  backward_scale: {type: int, default: 1, min: 1, help: "a constant loss scale in bf16; baselines set it"}
  per_token_loss: {type: bool, default: off, aliases: [calculate_per_token_loss]}
  precision_aware: {type: bool, default: off, aliases: [use_precision_aware_optimizer]}
  adam_dtype: {type: enum, values: [fp32, bf16], default: fp32, aliases: [exp_avg_dtype, exp_avg_sq_dtype], help: of the precision-aware optimizer's moments}

  # FP8 and FP4
  fp8: {type: enum, values: [off, delayed, current, block, mxfp8, nvfp4], default: off, aliases: [fp8_recipe, fp4_recipe]}
  fp8_format: {type: enum, values: [auto, hybrid, e4m3], default: auto, help: auto is hybrid for delayed and current and else e4m3}
  fp8_margin: {type: int, default: 0, min: 0, max: 100}
  fp8_history: {type: int, default: 16, min: 1, aliases: [fp8_amax_history_len]}
  fp8_algorithm: {type: enum, values: [max, most_recent], default: max, aliases: [fp8_amax_compute_algo]}
  fp8_param_gather: {type: bool, default: off, aliases: [fp8_param]}
  bf16_first_layers: {type: int, default: 0, min: 0, aliases: [num_layers_at_start_in_bf16]}
  bf16_last_layers: {type: int, default: 0, min: 0, aliases: [num_layers_at_end_in_bf16]}

  # Layout
  tp: {type: int, default: 1, min: 1, aliases: [tensor_model_parallel_size]}
  pp: {type: int, default: 1, min: 1, aliases: [pipeline_model_parallel_size]}
  vpp: {type: int, default: 1, min: 1, aliases: [virtual_pipeline_model_parallel_size]}
  dp: {type: int, default: 1, min: 1, aliases: [data_parallel_size]}
  cp: {type: int, default: 1, min: 1, aliases: [context_parallel_size]}
  cp_comm: {type: enum, values: [p2p, all_gather, a2a], default: p2p, aliases: [cp_comm_type]}
  ep: {type: int, default: 1, min: 1, aliases: [expert_model_parallel_size], help: takes its ranks from dp * cp}
  sp: {type: bool, default: off, aliases: [sequence_parallel], help: sequence parallelism where tp > 1}
  dist_opt: {type: bool, default: off, aliases: [use_distributed_optimizer]}
  fsdp: {type: bool, default: off, aliases: [use_megatron_fsdp], help: "Megatron-FSDP shards weights, gradients and the optimizer"}
  overlap: {type: flags, values: [grad, param, tp, p2p], default: off, aliases: [overlap_grad_reduce, overlap_param_gather, tp_comm_overlap, overlap_p2p_comm], help: on is each that applies}
  ep_overlap: {type: bool, default: off, aliases: [overlap_moe_expert_parallel_comm]}
  bucket_size: {type: int, default: 40000, min: 1, aliases: [ddp_bucket_size], help: elements after which a bucket closes}

  # Memory
  recompute: {type: enum, values: [off, selective, full, on], default: off, aliases: [recompute_granularity], help: on is full}
  offload: {type: flags, values: [activations, optimizer], default: off, aliases: [cpu_offloading, optimizer_cpu_offload]}

  # Between steps
  eval_at: {type: int, default: 0, min: 0, aliases: [eval_interval], help: evaluate after this step}
  resume_at: {type: int, default: 0, min: 0, aliases: [save_interval], help: save after this step and go on in a new launch}
  resume_tp: {type: int, default: 0, min: 0, help: tp after the resume; 0 keeps it}
  resume_pp: {type: int, default: 0, min: 0, help: pp after the resume; 0 keeps it}
  resume_dp: {type: int, default: 0, min: 0, help: dp after the resume; 0 keeps it}
  phase: {type: enum, values: [whole, save, resume], default: whole, help: set by the phases below}

  # nvdlfw-inspect's debug features
  inspect: {type: bool, default: off, help: "LogTensorStats; under a recipe with one scale also the share of underflows, and under MXFP8 the smallest scale"}
  fp8_off_layers: {type: enum, values: [off, qkv, proj, fc1, fc2], default: off, help: DisableFP8Layer}
  fp8_off_gemms: {type: flags, values: [fprop, dgrad, wgrad], default: off, help: DisableFP8GEMM}
  current_tensors: {type: flags, values: [activation, weight, gradient], default: off, help: PerTensorScaling}
  fake_quant: {type: enum, values: [off, e4m3, e5m2], default: off, help: FakeQuant}

invalid:
  - when: cuda_graphs != off and steps < 2
    reason: the first step runs before the graphs are made
    remedy: raise steps
  - when: cuda_graphs != off and (recompute in [full, on] or offload has activations)
    reason: Megatron graphs no layer that is recomputed in full, or whose activations are offloaded
    remedy: change those, or turn cuda_graphs off
  - when: >-
      cuda_graphs != off
      and (inspect or fp8_off_layers != off or fp8_off_gemms != off or current_tensors != off or fake_quant != off)
    reason: TransformerEngine's debug features do not work in CUDA graphs
    remedy: turn one of them off

  # Sizes
  - when: hidden % heads != 0 or heads % tp != 0 or heads % max(resume_tp, 1) != 0
    reason: "{heads} heads of {hidden} features cannot be split over {max(tp, resume_tp)} ranks"
    remedy: choose a tp that divides heads, and heads that divide hidden
  - when: kv_heads > 0 and (heads % kv_heads != 0 or kv_heads % tp != 0 or kv_heads % max(resume_tp, 1) != 0 or mla)
    reason: kv_heads must divide heads and be a multiple of tp, and latent attention has none
    remedy: change kv_heads
  - when: >-
      ffn % tp != 0 or (vocab + pad_vocab - 1) // pad_vocab * pad_vocab % tp != 0
      or ffn % max(resume_tp, 1) != 0 or (vocab + pad_vocab - 1) // pad_vocab * pad_vocab % max(resume_tp, 1) != 0
    reason: ffn and vocab are split over the tensor-parallel ranks
    remedy: make both multiples of tp
  - when: layers % (pp * vpp) != 0 or layers % (max(resume_pp, 1) * vpp) != 0
    reason: "{layers} layers cannot be split into {max(pp, resume_pp) * vpp} chunks"
    remedy: make layers a multiple of pp * vpp
  - when: global_batch % (micro_batch * dp) != 0 or global_batch % (micro_batch * max(resume_dp, 1)) != 0
    reason: "a batch of {global_batch} is not whole microbatches of {micro_batch} on {max(dp, resume_dp)} ranks"
    remedy: make global_batch a multiple of micro_batch * dp
  - when: cp > 1 and seq % (2 * cp) != 0 or sp and seq % (cp * max(tp, resume_tp)) != 0
    reason: "{seq} tokens cannot be split over the context- and sequence-parallel ranks"
    remedy: make seq a multiple of 2 * cp * tp
  - when: cp > 1 and cp_comm == a2a and if(kv_heads > 0, kv_heads, heads) % (tp * cp) != 0
    reason: all-to-all context parallelism splits the heads
    remedy: make heads and kv_heads multiples of tp * cp
  - when: >-
      fp8 != off and (hidden % (tp * if(fp8 in [mxfp8, nvfp4], 32, 16)) != 0 or ffn % (tp * if(fp8 in [mxfp8, nvfp4], 32, 16)) != 0
      or seq * micro_batch % (cp * if(sp, tp, 1) * if(fp8 in [mxfp8, nvfp4], 32, 16)) != 0)
    reason: each rank's features and tokens must be multiples of 16 under FP8, and of 32 under MXFP8 and NVFP4
    remedy: raise hidden, ffn or seq
  - when: mla and fp8 != off and (hidden // heads) % if(fp8 in [mxfp8, nvfp4], 32, 16) != 0
    reason: latent attention's projections are a head wider than hidden, and must be multiples of 16, or of 32 under MXFP8 and NVFP4
    remedy: raise hidden

  - when: fp16 and backward_scale > 1
    reason: fp16 has a dynamic loss scale
    remedy: set loss_scale, and leave backward_scale out

  # Pipeline and data parallelism
  - when: vpp > 1 and (pp == 1 or resume_pp == 1 or (pp == 2 or resume_pp == 2) and not overlap has p2p)
    reason: Megatron interleaves 3 or more stages, or 2 with overlapped sends
    remedy: raise pp, or add p2p to overlap
  - when: vpp > 1 and (global_batch // (micro_batch * max(dp, resume_dp))) % max(pp, resume_pp) != 0
    reason: an interleaved pipeline takes its microbatches in groups of pp
    remedy: make global_batch a multiple of micro_batch * dp * pp
  - when: overlap != on and overlap has param and not (dist_opt and overlap has grad)
    reason: Megatron overlaps the gather only with the distributed optimizer and overlapped reductions
    remedy: set dist_opt, and overlap to grad+param
  - when: overlap != on and overlap has p2p and vpp == 1
    reason: Megatron overlaps sends only in an interleaved pipeline
    remedy: raise vpp
  - when: overlap != on and overlap has tp and not (sp and tp > 1)
    reason: Megatron overlaps only sequence-parallel gathers and reductions
    remedy: set sp, and raise tp
  - when: overlap != on and overlap has tp and fp8 in [block, nvfp4]
    reason: TransformerEngine's user buffers carry no block-scaled or NVFP4 tensors
    remedy: change fp8, or take tp out of overlap
  - when: overlap has tp and sp and tp > 1 and fp8 == mxfp8 and seq * micro_batch % (tp * cp * 128) != 0
    reason: user buffers carry MXFP8 tensors only if each rank's tokens are a multiple of 128
    remedy: raise seq, or take tp out of overlap
  - when: not dist_opt and (fp8_param_gather or precision_aware or offload has optimizer or fsdp)
    reason: fp8_param_gather, precision_aware, fsdp and an offloaded optimizer need the distributed optimizer
    remedy: set dist_opt
  - when: adam_dtype != fp32 and (not precision_aware or offload has optimizer)
    reason: only the precision-aware optimizer keeps narrow moments, and not on the host
    remedy: set precision_aware, and take optimizer out of offload
  - when: fsdp and (pp > 1 or resume_pp > 1 or ep_overlap)
    reason: Megatron-FSDP runs under no pipeline schedule
    remedy: set pp to 1, and turn ep_overlap off

  # Model
  - when: te == 'off' and fp8 == off and (cp > 1 or sp and tp > 1 or grouped_gemm or mla or mtp > 0 or precision_aware or offload != off or inspect or ep_overlap)
    reason: cp, sp, grouped_gemm, mla, mtp, precision_aware, offload, inspect and ep_overlap need TransformerEngine's layers
    remedy: set te to on
  - when: position != rope and (mla or mtp > 0)
    reason: latent attention and multi-token prediction need rotary positions
    remedy: set position to rope
  - when: experts == 0 and (ep > 1 or grouped_gemm or expert_bias or aux_loss > 0)
    reason: ep, grouped_gemm, expert_bias and aux_loss need experts
    remedy: set experts
  - when: experts % ep != 0 or (dp * cp) % ep != 0 or resume_dp > 0 and (resume_dp * cp) % ep != 0 or experts > 0 and topk > experts
    reason: ep must divide both experts and dp * cp, and a token cannot go to more experts than there are
    remedy: raise experts or dp
  - when: experts > 0 and max(tp, resume_tp) > 1 and (bias or not sp)
    reason: Megatron splits experts over tensor-parallel ranks only with sequence parallelism and no bias
    remedy: set sp, and turn bias off
  - when: ep_overlap and (ep == 1 or recompute in [full, on] or pp > 1 and vpp == 1 or mtp > if(pp > 1, 1, 0))
    reason: Megatron overlaps experts' exchanges only with ep, without full recompute, in no or an interleaved pipeline, and with one MTP layer at most and that in a pipeline
    remedy: change those, or turn ep_overlap off
  - when: offload has activations and (pp > 1 or resume_pp > 1 or recompute != off or layers == 1)
    reason: Megatron offloads activations only with no pipeline and no recompute, and never the last layer's
    remedy: change those, or set offload to optimizer

  # FP8
  - when: fp8_param_gather and fp8 in [off, nvfp4]
    reason: there are no FP8 parameters to gather without an FP8 recipe
    remedy: choose one with fp8, or turn fp8_param_gather off
  - when: fp8_param_gather and offload has optimizer and fp8 != delayed
    reason: Megatron's offloaded optimizer updates FP8 parameters only under delayed scaling
    remedy: set fp8 to delayed, or turn one of them off
  - when: bf16_first_layers + bf16_last_layers > 0 and (fp8 in [off, delayed] or bf16_first_layers + bf16_last_layers >= layers or max(bf16_first_layers, bf16_last_layers) > layers // pp)
    reason: bf16 layers need a recipe other than delayed, a layer left in FP8, and room on one stage
    remedy: lower bf16_first_layers and bf16_last_layers, or change fp8
  - when: fp8 == nvfp4 and fp8_format != auto
    reason: NVFP4 has one format
    remedy: leave fp8_format out
  - when: fp8 == off and (fp8_off_layers != off or fp8_off_gemms != off) or current_tensors != off and fp8 != delayed
    reason: fp8_off_layers and fp8_off_gemms override an FP8 recipe, and current_tensors delayed scaling
    remedy: choose that with fp8
  - when: fake_quant != off and (te == 'off' or fp8 != off)
    reason: fake_quant stands in for an FP8 recipe in TransformerEngine's layers
    remedy: set te to on, and fp8 to off
  - when: fp8_param_gather and (fp8_off_layers != off or fp8_off_gemms != off or current_tensors != off)
    reason: a debug feature cannot change how a weight is cast that is kept in FP8
    remedy: turn fp8_param_gather off
  - when: >-
      te == '2.8.0' and (fp8_param_gather or offload has activations or grouped_gemm)
      and (inspect or fp8_off_layers != off or fp8_off_gemms != off or current_tensors != off or fake_quant != off)
    reason: TransformerEngine 2.8 has no debug features for FP8 parameters, offloaded activations or grouped GEMMs
    remedy: choose a later te
  - when: >-
      overlap has tp and sp and tp > 1 and fp8 not in [block, nvfp4]
      and (inspect or fp8_off_layers != off or fp8_off_gemms != off or current_tensors != off or fake_quant != off)
    reason: TransformerEngine's debug features do not work with user buffers
    remedy: take tp out of overlap
  - when: te == '2.8.0' and fp8 == block and sp and tp > 1 and seq * micro_batch % (cp * tp * 128) != 0
    reason: TransformerEngine 2.8 gathers block-scaled activations only in whole tiles of 128 tokens
    remedy: raise seq, or choose a later te

  # Between steps
  - when: eval_at > steps or resume_at >= steps
    reason: "the run ends at step {steps}, too early for eval_at or resume_at"
    remedy: raise steps; a resume needs a step after it
  - when: resume_at == 0 and resume_tp + resume_pp + resume_dp > 0
    reason: resume_tp, resume_pp and resume_dp describe a resume, and there is none
    remedy: set resume_at

requires:
  - {when: not checkout, packages: {megatron-core: ">=0.16"}}
  - {when: *on-te, packages: {transformer-engine: ">=2.8"}}
  - when: numerics == native and device == cuda and fp8 != off
    compute_capability: 8.9
  - {when: numerics == native and device == cuda and fp8 == block, compute_capability: 9.0}
  - when: numerics == native and device == cuda and fp8 in [mxfp8, nvfp4]
    compute_capability: 10.0
    reason: "only Blackwell has these kernels; `numerics: exact` emulates them"
  - when: numerics == native and device == cuda and (te != 'off' or fp8 != off) and overlap has tp and sp and tp > 1 and fp8 not in [block, nvfp4]
    gpus: ranks
    reason: "user buffers need a GPU for each rank; `numerics: exact` emulates them"
  - when: numerics == native and device == cuda and te != 'off' and te != 'on'
    refuse: "real kernels come from the TransformerEngine that is installed, whatever its version: set te to on"
  - when: precision_aware and fp8_param_gather and fp8 == delayed
    refuse: "this optimizer makes its masters from the FP8 parameters, so the probe cannot give it the baseline's first weights"
  - when: compile and numerics == exact
    refuse: "compiled kernels cannot be widened: set numerics to native"
  - when: cuda_graphs != off and (numerics == exact or device == cpu)
    refuse: "CUDA graphs replay real kernels: set numerics to native, on a GPU"

phases:
  - {name: save, when: resume_at > 0, set: {phase: save}, last_step: resume_at}
  - name: resume
    when: resume_at > 0
    set:
      phase: resume
      tp: "{if(resume_tp > 0, resume_tp, tp)}"
      pp: "{if(resume_pp > 0, resume_pp, pp)}"
      dp: "{if(resume_dp > 0, resume_dp, dp)}"

# Where scales depend on the layout, native takes that as noise, and exact cannot compare.
baseline:
  - set:
      {pp: 1, vpp: 1, resume_pp: 0, overlap: off, ep_overlap: off, bucket_size: 40000, recompute: off, offload: off,
       fsdp: off, precision_aware: off, adam_dtype: fp32, grouped_gemm: off,
       eval_at: 0, compile: off, cuda_graphs: off, reference: off}
  - set: {inspect: off}
    when: not (numerics == exact and fp8 == block and sp and tp > 1 and seq * micro_batch % (cp * tp * 128) != 0)
    reason: part of a tile is decoded to be gathered, and with statistics from another copy, which has lost other small values
  - set: {dist_opt: off, fp8_param_gather: off}
    when: not (numerics == exact and fp8 == current and fp8_param_gather and resume_at > 0 and not fsdp)
    reason: a load casts FP8 parameters again from their decoded values, which moves a scale by an ulp
  - set: {tp: 1, resume_tp: 0, sp: off}
    when: >-
      max(tp, resume_tp) == 1 or routing != rank and (numerics == native or
      current_tensors == off and fake_quant == off and (fp8 in [off, delayed] or fp8 in [block, mxfp8] and not mla
      and hidden // heads * if(kv_heads > 0, kv_heads, heads) % (max(tp, resume_tp) * if(fp8 == block, 128, 32)) == 0
      and ffn % (max(tp, resume_tp) * if(fp8 == block, 128, 32)) == 0
      and (not sp or experts == 0 and seq * micro_batch % (cp * max(tp, resume_tp) * if(fp8 == block, 128, 32)) == 0)))
    reason: TransformerEngine scales each tensor-parallel shard by itself, tiles start anew in each, and a router may weigh only its rank's tokens
  - set: {dp: 1, resume_dp: 0, ep: 1}
    when: >-
      max(dp, resume_dp) * ep == 1 or routing != batch and (fp8 == off and fake_quant == off
      or numerics == native and (fp8 != delayed or fp16 or per_token_loss or dp == 1
      or seq * global_batch <= if(mla or mtp > 0, 128, 2048) * dp * backward_scale)
      or fp8 != delayed and ep == 1 and (per_token_loss or 1024 % (dp * max(resume_dp, 1)) == 0))
    reason: >-
      delayed scales are updated after each microbatch (in native that matters where the first gradients underflow:
      raise backward_scale), an expert's scales cover the tokens of several ranks,
      gradients are cast while they are dp times too large, and a router may weigh the batch so far
  - set: {cp: 1, cp_comm: p2p}
    when: >-
      cp == 1 or mtp == 0 and routing != rank and (numerics == native or current_tensors == off and fake_quant == off and (fp8 == off or fp8 == delayed and ep == 1 and per_token_loss
      or fp8 in [block, mxfp8] and experts == 0 and seq * micro_batch % (2 * cp * if(fp8 == block, 128, 32)) == 0
      and (per_token_loss or 1024 % cp == 0)))
    reason: >-
      each context-parallel rank scales and routes its own tokens, and divides the MTP loss by its own count of them,
      and gradients are cast while they are cp times too large
  # The first gradients are cast with a scale of 1, while they are dp * cp times too large. So that
  # the same ones underflow, the baseline's are made as large.
  - set:
      backward_scale: >-
        {backward_scale * if(routing == batch or seq * global_batch > if(mla or mtp > 0, 128, 2048) * dp * backward_scale, 1, dp)
        * if(mtp > 0 or routing == rank, 1, cp)}
    when: numerics == native and fp8 == delayed and not fp16 and not per_token_loss
  - set: {micro_batch: 1}
    when: fp8 == off and fake_quant == off
    reason: a scale covers a whole microbatch
  - set: {resume_at: 0, resume_tp: 0, resume_dp: 0}
    when: >-
      numerics == native or fp8 == off and fake_quant == off
      or resume_tp + resume_dp == 0 and not (fp8 == current and fp8_param_gather and not fsdp)
    reason: the scales depend on the layout that the resume changes, or on a load's second cast of FP8 parameters

# In exact numerics the baseline already holds these options to the byte.
twin:
  - {set: {recompute: off}, when: numerics == native and not compile and (te != 'off' or fp8 != off)}
  - {set: {cuda_graphs: off}}
  - {set: {offload: off}, when: numerics == native and offload == activations}
  - {set: {resume_at: 0}, when: numerics == native and resume_tp + resume_pp + resume_dp == 0}

evaluates: [eval_at]

reference:
  when: reference
  cannot:
    - {key: mla, when: mla}
    - {key: mtp, when: mtp > 0}
    - {key: fp16, when: fp16}
    - {key: bias, when: not bias and norm == layernorm} # Megatron's norms keep theirs
    - {key: fp8, when: fp8 == nvfp4} # each has its own draws for stochastic rounding
    - {key: resume_at, when: resume_tp + resume_dp > 0}
    - {key: fp8_off_layers, when: fp8_off_layers != off}
    - {key: fp8_off_gemms, when: fp8_off_gemms != off}
    - {key: current_tensors, when: current_tensors != off}
    - {key: fake_quant, when: fake_quant != off}
    # The core's tiles do not start anew in each shard.
    - {key: cp, when: "cp > 1 and fp8 != off"}
    - {key: experts, when: "experts > 0 and fp8 in [block, mxfp8]"}
    - key: tp
      when: >-
        tp > 1 and fp8 in [block, mxfp8] and (hidden // heads * if(kv_heads > 0, kv_heads, heads) % (tp * if(fp8 == block, 128, 32)) != 0
        or ffn % (tp * if(fp8 == block, 128, 32)) != 0 or sp and seq * micro_batch % (tp * if(fp8 == block, 128, 32)) != 0)
  config:
    {layers: "{layers}", hidden: "{hidden}", heads: "{heads}", kv_heads: "{kv_heads}", ffn: "{ffn}", seq: "{seq}",
     vocab: "{((vocab + pad_vocab - 1) // pad_vocab * pad_vocab)}", norm: "{norm}", position: "{position}",
     activation: "{if(swiglu, 'swiglu', activation)}", bias: "{bias}", qk_norm: "{qk_norm}", tied: "{tied}",
     experts: "{experts}", topk: "{topk}", expert_bias: "{expert_bias}", aux_loss: "{aux_loss}",
     steps: "{steps}", micro_batch: "{micro_batch}", global_batch: "{global_batch}",
     lr: "{lr}", adam_beta2: 0.999, weight_decay: "{weight_decay}", clip: "{clip}",
     decay_vectors: "{(not checkout)}", # only Megatron-LM's scheduler exempts them
     loss_scale: "{backward_scale * if(per_token_loss, global_batch * seq, dp * cp)}", # Megatron divides by this after backward
     fp8: "{fp8}", fp8_format: "{fp8_format}", fp8_margin: "{fp8_margin}", fp8_history: "{fp8_history}",
     fp8_algorithm: "{fp8_algorithm}", te_scaling: on,
     bf16_first_layers: "{bf16_first_layers}", bf16_last_layers: "{bf16_last_layers}",
     tp: "{tp}", sp: "{sp}", pp: "{pp}", vpp: "{vpp}", dp: "{dp}", cp: "{cp}", ep: "{ep}"}
  names:
    - {pattern: '^embedding\.word_embeddings\.weight$', core: embedding.weight}
    - {pattern: '^embedding\.position_embeddings\.weight$', core: position.weight}
    - {pattern: '^output_layer\.weight$', core: head.weight}
    - {pattern: 'final_layernorm\.(?<part>\w+)$', core: final_norm.<part>}
    - {pattern: 'layers\.(?<n>\d+)\..*(linear_qkv\.layer_norm_|input_layernorm\.)(?<part>\w+)$', core: layers.<n>.norm1.<part>}
    - {pattern: 'layers\.(?<n>\d+)\..*(linear_fc1\.layer_norm_|pre_mlp_layernorm\.)(?<part>\w+)$', core: layers.<n>.norm2.<part>}
    - {pattern: 'layers\.(?<n>\d+)\..*\.(?<head>[qk])_layernorm\.(?<part>\w+)$', core: layers.<n>.<head>_norm.<part>}
    - {pattern: 'layers\.(?<n>\d+)\.mlp\.router\.(?<part>\w+)$', core: layers.<n>.router.<part>}
    - {pattern: 'layers\.(?<n>\d+)\..*experts\.linear_(?<linear>\w+)\.(?<part>\w+)\.(?<e>\d+)$', core: layers.<n>.<linear>.expert<e>.<part>}
    - {pattern: 'layers\.(?<n>\d+)\..*\.linear_(?<linear>\w+)\.(?<part>\w+)$', core: layers.<n>.<linear>.<part>}

optimizer: {trains: "*"}

checks:
  - update
  - {when: ranks > 1, value: replicas}
  - {when: fp8 != off and fp8_off_gemms == off or fake_quant != off, value: quantization}

features:
  tp: tp > 1 or resume_tp > 1
  pp: pp > 1 or resume_pp > 1
  vpp: vpp > 1
  dp: dp > 1 or resume_dp > 1
  cp: cp > 1
  ep: ep > 1
  sp: sp and (tp > 1 or resume_tp > 1)
  dist_opt: dist_opt and not fsdp
  fsdp: fsdp
  # Under the other recipes Megatron keeps fp32 masters outside the optimizer all the same.
  precision_aware: {when: "fp8 in [off, delayed] and not fsdp", ran: precision_aware and not offload has optimizer}
  overlap.grad: {when: not fsdp and steps > resume_at + 1, ran: overlap has grad}
  overlap.param: {when: not fsdp and steps > resume_at + 2, ran: overlap has param and dist_opt}
  overlap.p2p: overlap has p2p and vpp > 1
  overlap.tp: overlap has tp and sp and (tp > 1 or resume_tp > 1) and fp8 not in [block, nvfp4]
  overlap.ep: {when: global_batch > micro_batch * dp, ran: ep_overlap}
  recompute: recompute != off
  offload.activations: offload has activations
  offload.optimizer: offload has optimizer
  checkpoint.save: resume_at > 0
  checkpoint.load: resume_at > 0
  eval: eval_at > 0
  loss_scale: fp16 or backward_scale > 1
  grouped_gemm: grouped_gemm
  mla: mla
  mtp: mtp > 0
  compile: compile
  cuda_graphs: cuda_graphs != off
  inspect: {when: *not-overridden, ran: inspect}
  fp8: {when: fp8_off_gemms == off and fake_quant == off, ran: fp8 != off}
  fp8.fprop: {when: fake_quant == off, ran: fp8 != off and not fp8_off_gemms has fprop}
  fp8.dgrad: {when: fake_quant == off, ran: fp8 != off and not fp8_off_gemms has dgrad}
  fp8.wgrad: {when: fake_quant == off, ran: fp8 != off and not fp8_off_gemms has wgrad}
  fp8_param_gather: fp8_param_gather
  fp8.weight_cast: {when: fp8_param_gather, ran: off} # so every FP8 weight is a parameter

x-linear: &linear 'layers\..*(linear_[a-z0-9_]+|eh_proj)\.(weight|input|grad_output)'

recipe:
  - {scaling: none}
  - when: fp8 != off
    pattern: *linear
    scaling: "{fp8}"
    format: "{if(fp8 == nvfp4, 'E2M1', 'E4M3')}"
    amax_over: piece
    margin: "{fp8_margin}"
    history: "{fp8_history}"
    algorithm: "{fp8_algorithm}"
    require: [fp8, fp8_columnwise, scales, input, grad_output]
  - when: "fp8 != off and (fp8_format == hybrid or fp8_format == auto and fp8 in [delayed, current])"
    names: "*.grad_output*"
    format: E5M2
  # TransformerEngine reduces the amaxes of every rank's first expert together, and so on.
  - {when: fp8 == delayed and ep > 1, names: "*.experts.experts.*", local_experts: "{experts // ep}"}
  - {when: fp8 == nvfp4 and mtp > 0, names: "mtp.*", scaling: none} # by Megatron's choice
  - {when: bf16_first_layers > 0, names: "decoder.*", to_layer: "{bf16_first_layers - 1}", scaling: none}
  - {when: bf16_last_layers > 0, names: "decoder.*", from_layer: "{layers - bf16_last_layers}", scaling: none}

  - {when: current_tensors has activation, pattern: *linear, names: "*.input*", scaling: current}
  - {when: current_tensors has weight, pattern: *linear, names: "*.weight*", scaling: current}
  - {when: current_tensors has gradient, pattern: *linear, names: "*.grad_output*", scaling: current}
  - {when: fp8_off_gemms != off, pattern: *linear, require: [fp8, fp8_columnwise]}
  - {when: fp8_off_gemms has fprop, forbid: [fp8]}
  - {when: fp8_off_gemms has dgrad, forbid: [fp8_columnwise]}
  - {when: fp8_off_gemms has fprop and fp8_off_gemms has dgrad, forbid: [fp8, fp8_columnwise]}
  - {when: fp8_off_layers != off, names: "*.linear_{fp8_off_layers}.*", scaling: none}
  - {when: fake_quant != off, pattern: *linear, names: "*.weight*", scaling: any,
     format: "{if(fake_quant == e4m3, 'E4M3', 'E5M2')}", require: [fp8]}
