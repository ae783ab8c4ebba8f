description: The reference trainer, a small GPT in C++ and LibTorch. See docs/reference.md.
command: ["{bin}/fp8check-reference"]
launch: [{when: transport == threads, value: once}, per-rank]
worker: {when: transport == threads, args: ["{bin}/fp8check-reference", --serve]}
env: {GLIBC_TUNABLES: glibc.malloc.tcache_count=4096} # each tensor is several small allocations
cores: if(transport == threads, 1, ranks)
runs_per_gpu: 12
metrics: record
transports:
  - {name: nccl, devices: [cuda], default: gpus >= ranks}
  - {name: threads, devices: [cpu, cuda], one_gpu: on}

keys:
  # Model
  layers: {type: int, default: 4, min: 1, aliases: [num_layers], help: transformer layers}
  hidden: {type: int, default: 64, min: 1, aliases: [hidden_size], help: width of the model}
  heads: {type: int, default: 4, min: 1, aliases: [num_attention_heads], help: attention heads}
  kv_heads: {type: int, default: 0, min: 0, aliases: [num_query_groups], help: key and value heads; 0 is one for each head}
  ffn: {type: int, default: 0, min: 0, aliases: [ffn_hidden_size], help: width of the MLP; 0 is 4 * hidden}
  seq: {type: int, default: 32, min: 1, aliases: [seq_length], help: tokens in a sample}
  vocab: {type: int, default: 128, min: 2, aliases: [vocab_size], help: size of the vocabulary}
  norm: {type: enum, values: [layernorm, rmsnorm], default: layernorm, aliases: [normalization]}
  activation: {type: enum, values: [gelu, swiglu], default: gelu}
  position: {type: enum, values: [learned, rope], default: learned, aliases: [position_embedding_type]}
  bias: {type: bool, default: on, aliases: [add_bias_linear], help: biases in linear layers and LayerNorm}
  qk_norm: {type: bool, default: off, aliases: [qk_layernorm], help: norms on queries and keys}
  tied: {type: bool, default: on, aliases: [share_embeddings_and_output_weights], help: the head uses the embedding's weight}
  dropout: {type: float, default: 0, min: 0, aliases: [hidden_dropout, attention_dropout]}
  label_smoothing: {type: float, default: 0, min: 0}

  # Data and optimizer
  data: {type: path, default: "", aliases: [data_path], help: a text file that is read as bytes; synthetic tokens without one}
  masked: {type: bool, default: off, help: each sample has its own number of tokens that count}
  blank_every: {type: int, default: 0, min: 0, help: one sample in so many has no token that counts}
  seed: {type: int, default: 1, min: 0}
  steps: {type: int, default: 8, min: 1, aliases: [train_iters, max_steps]}
  micro_batch: {type: int, default: 1, min: 1, aliases: [micro_batch_size]}
  global_batch: {type: int, default: 4, min: 1, aliases: [global_batch_size]}
  lr: {type: float, default: 1e-3, min: 0}
  weight_decay: {type: float, default: 0.1, min: 0}
  clip: {type: float, default: 1, min: 0, aliases: [clip_grad], help: limit of the gradient norm; 0 is none}
  loss_scale: {type: float, default: 1, min: 0, help: multiplies the backward pass; the gradients are divided by it again}
  numerics: {type: enum, values: [exact, native], default: exact}

  # FP8
  fp8: {type: enum, values: [off, delayed, current, rowwise, block, mxfp8], default: off, aliases: [fp8_recipe]}
  fp8_format: {type: enum, values: [auto, hybrid, e4m3], default: auto, help: auto is hybrid for delayed and current and else e4m3}
  fp8_scales: {type: enum, values: [auto, fp32, pow2], default: auto, help: auto is fp32 for current and else pow2}
  fp8_block: {type: int, default: 128, min: 1, help: tile size of the block recipe}
  fp8_margin: {type: int, default: 0, min: 0, max: 127}
  fp8_history: {type: int, default: 16, min: 1, aliases: [fp8_amax_history_len]}
  fp8_algorithm: {type: enum, values: [max, most_recent], default: max, aliases: [fp8_amax_compute_algo]}
  bf16_first_layers: {type: int, default: 0, min: 0, aliases: [num_layers_at_start_in_bf16]}
  bf16_last_layers: {type: int, default: 0, min: 0, aliases: [num_layers_at_end_in_bf16]}
  te_scaling: {type: bool, default: off, help: TransformerEngine's layout-dependent scales}
  fp8_weight_cache: {type: bool, default: on, help: cast each weight once a step}
  expect_tensor_cores: {type: bool, default: off, help: on a GPU in native numerics an emulated GEMM fails the case}

  # Layout
  tp: {type: int, default: 1, min: 1, aliases: [tensor_model_parallel_size], help: tensor-parallel size}
  pp: {type: int, default: 1, min: 1, aliases: [pipeline_model_parallel_size], help: pipeline stages}
  dp: {type: int, default: 1, min: 1, aliases: [data_parallel_size], help: data-parallel size}
  vpp: {type: int, default: 1, min: 1, aliases: [virtual_pipeline_model_parallel_size], help: interleaved chunks on each stage}
  sp: {type: bool, default: off, aliases: [sequence_parallel], help: sequence parallelism where tp > 1}
  sp_fp8_gather: {type: bool, default: on, help: sequence parallelism gathers FP8 codes and not values}
  overlap: {type: flags, values: [grad, param, tp, p2p], default: off, aliases: [overlap_grad_reduce, overlap_param_gather, tp_comm_overlap, overlap_p2p_comm]}
  bucket_size: {type: int, default: 16384, min: 1, aliases: [ddp_bucket_size], help: elements after which a bucket closes}
  dist_opt: {type: bool, default: off, aliases: [use_distributed_optimizer]}
  fp8_param_gather: {type: bool, default: off, help: the distributed optimizer gathers FP8 bytes}

  # Memory
  recompute: {type: enum, values: [off, selective, full], default: off, aliases: [recompute_granularity]}
  offload: {type: flags, values: [activations, optimizer], default: off, aliases: [cpu_offloading, optimizer_cpu_offload]}
  stream_delay: {type: float, default: 0, min: 0, help: milliseconds by which a GPU's side streams are held back}

  # Between steps
  eval_at: {type: int, default: 0, min: 0, help: evaluate after this step}
  eval_first: {type: bool, default: off, help: evaluate before step 1}
  save_at: {type: int, default: 0, min: 0, aliases: [save_interval], help: save after this step and train on}
  resume_at: {type: int, default: 0, min: 0, help: save after this step and go on in a new launch}
  resume_tp: {type: int, default: 0, min: 0, help: tp after the resume; 0 keeps it}
  resume_pp: {type: int, default: 0, min: 0, help: pp after the resume and then without vpp; 0 keeps both}
  resume_dp: {type: int, default: 0, min: 0, help: dp after the resume; 0 keeps it}
  resume_optimizer: {type: bool, default: on, help: off loads the weights but starts Adam afresh}
  phase: {type: enum, values: [whole, save, resume], default: whole, help: set by the phases below}

  # Inspection. Layers are named by parts of layers.N.qkv, .proj, .fc1 and .fc2.
  inspect: {type: bool, default: off, help: tensor and FP8 statistics}
  inspect_layers: {type: string, default: "on", help: names joined by +}
  inspect_tensors: {type: flags, values: [activation, weight, gradient], default: on}
  inspect_start: {type: int, default: 1, min: 1}
  inspect_end: {type: int, default: 0, min: 0, help: 0 is the last step}
  inspect_freq: {type: int, default: 1, min: 1}
  fp8_off_layers: {type: string, default: "off", help: the layers of this name run without FP8}
  override_layers: {type: string, default: layers, help: the layers to which the keys below apply}
  fp8_off_gemms: {type: flags, values: [fprop, dgrad, wgrad], default: off}
  current_tensors: {type: flags, values: [activation, weight, gradient], default: off, help: these use current scaling}
  fake_quant: {type: enum, values: [off, e4m3, e5m2, mxfp8_e4m3, mxfp8_e5m2], default: off, help: quantize and dequantize for GEMMs in high precision}
  fake_quant_gemms: {type: flags, values: [fprop, dgrad, wgrad], default: on}
  fake_quant_tensors: {type: flags, values: [activation, weight, gradient], default: on}

invalid:
  - when: hidden % heads != 0
    reason: "a hidden size of {hidden} cannot be split into {heads} heads"
    remedy: choose heads that divides hidden
  - when: heads % tp != 0 or heads % max(resume_tp, 1) != 0
    reason: "{heads} heads cannot be split over {if(heads % tp != 0, tp, resume_tp)} tensor-parallel ranks"
    remedy: choose a tp that divides heads
  - when: heads % max(kv_heads, 1) != 0
    reason: "{heads} heads cannot share {kv_heads} key and value heads equally"
    remedy: choose a kv_heads that divides heads
  - when: >-
      kv_heads > 0 and (kv_heads % tp != 0 and tp % kv_heads != 0
      or resume_tp > 0 and kv_heads % resume_tp != 0 and resume_tp % kv_heads != 0)
    reason: "kv_heads, {kv_heads}, is neither a multiple nor a divisor of tp"
    remedy: change one of them
  - when: >-
      (2 * kv_heads * (hidden // heads)) % tp != 0
      or (2 * kv_heads * (hidden // heads)) % max(resume_tp, 1) != 0
    reason: the key and value features cannot be split over tp ranks
    remedy: raise kv_heads or hidden, or lower tp
  - when: ffn % tp != 0 or vocab % tp != 0 or ffn % max(resume_tp, 1) != 0 or vocab % max(resume_tp, 1) != 0
    reason: ffn and vocab are split over the tensor-parallel ranks
    remedy: make both multiples of tp
  - when: sp and (seq % tp != 0 or seq % max(resume_tp, 1) != 0)
    reason: "sequence parallelism cannot split {seq} tokens over tp ranks"
    remedy: make seq a multiple of tp, or turn sp off
  - when: position == rope and (hidden // heads) % 2 != 0
    reason: "RoPE turns pairs of features, and a head has {hidden // heads}"
    remedy: make hidden / heads even
  - when: layers % (pp * vpp) != 0 or layers % max(resume_pp, 1) != 0
    reason: "{layers} layers cannot be split evenly over the pipeline's stages and chunks"
    remedy: make layers a multiple of pp * vpp
  - when: global_batch % (micro_batch * dp) != 0 or global_batch % (micro_batch * max(resume_dp, 1)) != 0
    reason: "a global batch of {global_batch} cannot be dealt to the data-parallel ranks in microbatches of {micro_batch}"
    remedy: make global_batch a multiple of micro_batch * dp
  - when: vpp > 1 and pp == 1
    reason: vpp interleaves pipeline stages, and there is only one
    remedy: set pp above 1, or vpp to 1
  - when: >-
      vpp > 1 and (global_batch % (micro_batch * dp * pp) != 0
      or resume_pp == 0 and global_batch % (micro_batch * max(resume_dp, 1) * pp) != 0)
    reason: an interleaved pipeline takes its microbatches in groups of pp
    remedy: make global_batch a multiple of micro_batch * dp * pp
  - when: fp8_param_gather and not dist_opt
    reason: only the distributed optimizer gathers parameters
    remedy: turn dist_opt on, or fp8_param_gather off
  - when: fp8_param_gather and fp8 == off
    reason: there are no FP8 parameters to gather without an FP8 recipe
    remedy: choose a recipe with fp8, or turn fp8_param_gather off
  - when: fp8 != off and bf16_first_layers + bf16_last_layers >= layers
    reason: bf16_first_layers and bf16_last_layers leave no layer in FP8
    remedy: lower them, or set fp8 to off
  - when: fp8_scales != auto and fp8 not in [current, rowwise, block]
    reason: "fp8_scales has no meaning for fp8 = {fp8}"
    remedy: leave it out, or use current, rowwise or block
  - when: te_scaling and fp8 not in [delayed, current]
    reason: te_scaling changes only the delayed and current recipes
    remedy: use one of those, or turn te_scaling off
  - when: te_scaling and fp8 == delayed and not fp8_weight_cache
    reason: without the cache, TransformerEngine's delayed scaling gives a weight new bytes in each microbatch
    remedy: turn fp8_weight_cache on
  - when: fp8 == off and (fp8_off_gemms != off or current_tensors != off)
    reason: fp8_off_gemms and current_tensors override an FP8 recipe, and there is none
    remedy: choose a recipe with fp8
  - when: dropout >= 1 or label_smoothing >= 1
    reason: dropout and label_smoothing are probabilities
    remedy: set them below 1
  - when: data != '' and vocab < 256
    reason: "text is read as bytes, and vocab is {vocab}"
    remedy: set vocab to 256 or more
  - when: blank_every == 1 or blank_every > 0 and global_batch == 1
    reason: a step would have no token that counts
    remedy: make blank_every and global_batch at least 2
  - when: loss_scale == 0
    reason: a loss scale of 0 leaves no gradient
    remedy: set it above 0
  - when: eval_at > steps or save_at > steps or resume_at >= steps
    reason: "the run ends at step {steps}, too early for eval_at, save_at or resume_at"
    remedy: raise steps; a resume needs a step after it
  - when: inspect and (inspect_start > steps or inspect_end > 0 and inspect_end < inspect_start or inspect_tensors == off)
    reason: no step or tensor is left to inspect
    remedy: change inspect_start, inspect_end or inspect_tensors
  - when: resume_at == 0 and (resume_tp + resume_pp + resume_dp > 0 or not resume_optimizer)
    reason: resume_tp, resume_pp, resume_dp and resume_optimizer describe a resume, and there is none
    remedy: set resume_at

phases:
  - {name: save, when: resume_at > 0, set: {phase: save}, last_step: resume_at}
  - name: resume
    when: resume_at > 0
    set:
      phase: resume
      tp: "{if(resume_tp > 0, resume_tp, tp)}"
      pp: "{if(resume_pp > 0, resume_pp, pp)}"
      vpp: "{if(resume_pp > 0, 1, vpp)}"
      dp: "{if(resume_dp > 0, resume_dp, dp)}"

x-neutral: &neutral
  overlap: off
  sp_fp8_gather: on
  fp8_weight_cache: on
  recompute: off
  offload: off
  stream_delay: 0
  eval_at: 0
  eval_first: off
  save_at: 0
  inspect: off
  inspect_layers: "on"
  inspect_tensors: on
  inspect_start: 1
  inspect_end: 0
  inspect_freq: 1
x-plain-buckets: &plain-buckets {dist_opt: off, fp8_param_gather: off, bucket_size: 16384}

baseline:
  - set: *neutral
  - set: *plain-buckets
  - set: {pp: 1, vpp: 1, sp: off, resume_pp: 0}
  # TransformerEngine scales each TP shard by itself, and updates delayed scales at each microbatch.
  - set: {tp: 1, resume_tp: 0}
    when: not (te_scaling and (fp8 == current or current_tensors != off or fake_quant != off))
  - set: {dp: 1, resume_dp: 0}
    when: not (te_scaling and fp8 == delayed)
  - set: {resume_at: 0}
    when: resume_optimizer and not (te_scaling and resume_tp + resume_dp > 0)
  - set: {micro_batch: 1}
    when: >-
      current_tensors == off and fake_quant == off and (fp8 == off or fp8 == delayed and not te_scaling
      or fp8 == block and seq % fp8_block == 0 or fp8 == mxfp8 and seq % 32 == 0)

# In exact numerics the baseline already holds these options to the byte.
twin:
  - {set: *neutral, when: numerics == native}
  - set: {resume_at: 0}
    when: numerics == native and resume_optimizer and resume_tp + resume_pp + resume_dp == 0
  # Beyond two ranks, the order of NCCL's sums depends on an element's place in its bucket.
  - set: *plain-buckets
    when: numerics == native and (transport == threads or max(max(tp, dp), max(resume_tp, resume_dp)) <= 2)

evaluates: [eval_at, eval_first]

optimizer:
  lr: "{lr}"
  beta2: 0.95
  weight_decay: "{weight_decay}"
  clip: "{clip}"
  restart_after: "{if(resume_optimizer, 0, resume_at)}"

checks:
  - replicas
  - {when: fp8 != off and fp8_off_layers == 'off' and fp8_off_gemms == off and fake_quant == off, value: quantization}

features:
  tp: tp > 1 or resume_tp > 1
  pp: pp > 1 or resume_pp > 1
  dp: dp > 1 or resume_dp > 1
  vpp: vpp > 1
  sp: sp and (tp > 1 or resume_tp > 1)
  tied_embedding: tied and (pp > 1 or resume_pp > 1)
  shared_kv: kv_heads > 0 and kv_heads < max(tp, resume_tp)
  dist_opt: dist_opt
  overlap.grad: overlap has grad and (dp > 1 or resume_dp > 1)
  # An evaluation or a save forces the gathers of the step after it.
  overlap.param: >-
    overlap has param and dist_opt and (resume_at > 0 and if(resume_dp > 0, resume_dp, dp) > 1
    or dp > 1 and if(resume_at > 0, resume_at, steps) > if(eval_first, 1, 0)
    + if(eval_at > 0 and eval_at < if(resume_at > 0, resume_at, steps), 1, 0)
    + if(save_at > 0 and save_at < if(resume_at > 0, resume_at, steps) and save_at != eval_at, 1, 0))
  overlap.tp: overlap has tp and (tp > 1 or resume_tp > 1)
  overlap.p2p: overlap has p2p and (pp > 1 or resume_pp > 1)
  recompute.selective: recompute == selective
  recompute.full: recompute == full
  offload.activations: offload has activations
  offload.optimizer: offload has optimizer
  checkpoint.save: resume_at > 0 or save_at > 0
  checkpoint.load: resume_at > 0
  eval: eval_at > 0 or eval_first
  inspect: inspect
  dropout: dropout > 0
  loss_scale: loss_scale != 1
  fp8.emulated: {when: expect_tensor_cores and numerics == native and device == cuda, ran: not expect_tensor_cores}
  fake_quant: >-  # where one of the chosen GEMMs multiplies one of the chosen tensors
    fake_quant != off and (
    fake_quant_tensors has activation and (fake_quant_gemms has fprop or fake_quant_gemms has wgrad)
    or fake_quant_tensors has weight and (fake_quant_gemms has fprop or fake_quant_gemms has dgrad)
    or fake_quant_tensors has gradient and (fake_quant_gemms has dgrad or fake_quant_gemms has wgrad))
  # Overrides can take FP8 from any layer. The recipe rules then say which must still have it.
  fp8.fprop:
    when: &no-layer-off fp8_off_layers == 'off' and fake_quant == off and (fp8_off_gemms == off or override_layers == 'layers')
    ran: fp8 != off and not fp8_off_gemms has fprop
  fp8.dgrad: {when: *no-layer-off, ran: fp8 != off and not fp8_off_gemms has dgrad}
  fp8.wgrad: {when: *no-layer-off, ran: fp8 != off and not fp8_off_gemms has wgrad}
  fp8: {when: &no-override fp8_off_layers == 'off' and fake_quant == off and fp8_off_gemms == off, ran: fp8 != off}
  fp8_param_gather: {when: *no-override, ran: fp8_param_gather}
  sp.fp8_gather: {when: *no-override, ran: sp and sp_fp8_gather and fp8 != off and (tp > 1 or resume_tp > 1)}
  fp8_weight_cache:
    when: fp8_off_layers == 'off' and fake_quant == off and fp8_off_gemms == off and resume_dp == 0
    ran: fp8 != off and fp8_weight_cache and not fp8_param_gather and (global_batch > micro_batch * dp or recompute == full)

x-linear: &linear '\.(qkv|proj|fc1|fc2)\.(weight|input|grad_output)$'
x-overridden: &overridden ["{if(override_layers == 'on', 'layers', override_layers)}.*", "*.{override_layers}.*"]

recipe:
  - {scaling: none}
  - when: fp8 != off
    pattern: *linear
    scaling: "{fp8}"
    format: E4M3
    margin: "{fp8_margin}"
    history: "{fp8_history}"
    algorithm: "{fp8_algorithm}"
    require: [fp8, fp8_columnwise, scales, input, grad_output]
  - {when: fp8 == block, pattern: *linear, tile: [1, "{fp8_block}"]}
  - {when: fp8 == block, pattern: *linear, names: "*.weight", tile: ["{fp8_block}", "{fp8_block}"]}
  - when: "fp8_format == hybrid or fp8_format == auto and fp8 in [delayed, current]"
    names: "*.grad_output"
    format: E5M2

  - {when: current_tensors has activation, names: *overridden, pattern: '\.input$', scaling: current}
  - {when: current_tensors has weight, names: *overridden, pattern: '\.(qkv|proj|fc1|fc2)\.weight$', scaling: current}
  - {when: current_tensors has gradient, names: *overridden, pattern: '\.grad_output$', scaling: current}
  - {when: fp8_off_gemms != off, names: *overridden, pattern: *linear, require: [fp8, fp8_columnwise]}
  - {when: fp8_off_gemms has fprop, names: *overridden, forbid: [fp8]}
  - {when: fp8_off_gemms has dgrad, names: *overridden, forbid: [fp8_columnwise]}
  - {when: fp8_off_gemms has fprop and fp8_off_gemms has dgrad, names: *overridden, forbid: [fp8, fp8_columnwise]}

  - {when: bf16_first_layers > 0, to_layer: "{bf16_first_layers - 1}", scaling: none}
  - {when: bf16_last_layers > 0, from_layer: "{layers - bf16_last_layers}", scaling: none}
  - {when: fp8_off_layers != 'off', names: ["{fp8_off_layers}.*", "*.{fp8_off_layers}.*"], scaling: none}
  - {when: fp8_off_layers == 'on', scaling: none}

  - when: fake_quant != off
    names: *overridden
    pattern: *linear
    scaling: "{if(fake_quant in [e4m3, e5m2], 'current', 'mxfp8')}"
    format: "{if(fake_quant in [e4m3, mxfp8_e4m3], 'E4M3', 'E5M2')}"
    require: [fp8, fp8_columnwise]
    forbid: []
  - {when: fake_quant != off and not fake_quant_gemms has fprop, names: *overridden, forbid: [fp8]}
  - {when: fake_quant != off and not fake_quant_gemms has dgrad, names: *overridden, forbid: [fp8_columnwise]}
  - when: fake_quant != off and not (fake_quant_tensors has weight and (fake_quant_gemms has fprop or fake_quant_gemms has dgrad))
    names: *overridden
    forbid: [fp8, fp8_columnwise]

  - {when: fp8_scales != auto, power_of_two: "{fp8_scales == pow2}"}
  - {when: te_scaling, amax_over: piece}
  - {when: "fake_quant in [mxfp8_e4m3, mxfp8_e5m2]", names: *overridden, amax_over: tensor}
