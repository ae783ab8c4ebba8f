description: The reference trainer, a small GPT in C++ and LibTorch. See docs/reference.md.
command: ["{bin}/fp8check-reference"]
launch: [{when: transport == threads, value: once}, per-rank]
worker: {when: transport == threads, args: ["{bin}/fp8check-reference", --serve]}
env: {GLIBC_TUNABLES: glibc.malloc.tcache_count=4096} # each tensor is several small allocations
cores: if(transport == threads, 1, ranks)
runs_per_gpu: 12
metrics: record
reads_config: on
transports:
  - {name: nccl, devices: [cuda], default: gpus >= ranks}
  - {name: threads, devices: [cpu, cuda], one_gpu: on}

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
      cp: "{if(resume_cp > 0, resume_cp, cp)}"
      ep: "{if(resume_ep > 0, resume_ep, ep)}"

evaluates: [eval_at, eval_first]

optimizer:
  - algorithm: "{optimizer}"
    lr: "{lr}"
    weight_decay: "{weight_decay}"
    decay: "{if(decay_vectors, 'all', 'matrices')}"
    clip: "{clip}"
    restart_after: "{if(resume_optimizer, 0, resume_at)}"
  - {when: optimizer != sgd, beta1: "{adam_beta1}", beta2: "{adam_beta2}", eps: "{adam_eps}"}
  - {when: optimizer != adamw, momentum: "{momentum}"}
  - {when: optimizer == muon, nesterov: on, matrices: "layers.*"}

checks:
  - replicas
  - update
  - {when: fp8 != off and fp8_off_layers == 'off' and fp8_off_gemms == off and fake_quant == off, value: quantization}

x-linear: &linear '\.(qkv|proj|fc1|fc2)(\.expert\d+|\.shared)?\.(weight|input|grad_output)$'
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
  - when: "fp8 != nvfp4 and fp8_format == hybrid or fp8_format == auto and fp8 in [delayed, current]"
    names: "*.grad_output"
    format: E5M2
  - {when: fp8 == nvfp4, pattern: *linear, format: E2M1, tile: [1, 16]}
  - {when: fp8 == nvfp4 and nvfp4_with has square_weights, pattern: *linear, names: "*.weight", tile: [16, 16]}
  - {when: fp8 == nvfp4 and nvfp4_with has hadamard, names: ["*.input", "*.grad_output"], hadamard: on}
  - {when: fp8 == nvfp4 and nvfp4_with has stochastic, names: "*.grad_output", stochastic: on}

  - {when: current_tensors has activation or current_tensors has gradient, names: *overridden, hadamard: off}
  - {when: fp8 == nvfp4 and current_tensors has activation, names: *overridden, pattern: '\.input$', format: E4M3}
  - {when: fp8 == nvfp4 and current_tensors has weight, names: *overridden, pattern: '\.weight$', format: E4M3}
  - {when: fp8 == nvfp4 and current_tensors has gradient, names: *overridden, pattern: '\.grad_output$', format: E4M3}
  - {when: fp8 != off and current_tensors has activation, names: *overridden, pattern: '\.input$', scaling: current}
  - {when: fp8 != off and current_tensors has weight, names: *overridden, pattern: '\.(qkv|proj|fc1|fc2)(\.expert\d+|\.shared)?\.weight$', scaling: current}
  - {when: fp8 != off and current_tensors has gradient, names: *overridden, pattern: '\.grad_output$', scaling: current}
  - {when: fp8 != off and fp8_off_gemms != off, names: *overridden, pattern: *linear, require: [fp8, fp8_columnwise]}
  - {when: fp8 != off and fp8_off_gemms has fprop, names: *overridden, forbid: [fp8]}
  - {when: fp8 != off and fp8_off_gemms has dgrad, names: *overridden, forbid: [fp8_columnwise]}
  - {when: fp8 != off and fp8_off_gemms has fprop and fp8_off_gemms has dgrad, names: *overridden, forbid: [fp8, fp8_columnwise]}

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

  - {when: "fp8_scales != auto and fp8 in [current, rowwise, block]", power_of_two: "{fp8_scales == pow2}"}
  - {when: "te_scaling and fp8 in [delayed, current]", amax_over: piece}
  - {when: te_scaling and fp8 == delayed and ep > 1, names: "*.expert*", local_experts: "{experts // ep}"}
  - {when: "fake_quant in [mxfp8_e4m3, mxfp8_e5m2]", names: *overridden, amax_over: tensor}

# Generated from reference/config/options.toml by ci/generate-options
keys:
  layers: {type: int, default: 4, min: 1, size: on, aliases: [num_layers], help: "transformer layers"}
  hidden: {type: int, default: 64, min: 1, size: on, aliases: [hidden_size], help: "the model's width"}
  heads: {type: int, default: 4, min: 1, size: on, aliases: [num_attention_heads], help: "attention heads"}
  kv_heads: {type: int, default: 0, min: 0, aliases: [num_query_groups], help: "key and value heads; 0 is one for each head"}
  ffn: {type: int, default: 0, min: 0, size: on, aliases: [ffn_hidden_size], help: "the MLP's width; 0 is 4 * hidden"}
  seq: {type: int, default: 32, min: 1, size: on, aliases: [seq_length], help: "tokens in a sample"}
  vocab: {type: int, default: 128, min: 2, size: on, aliases: [vocab_size], help: "tokens in the vocabulary"}
  norm: {type: enum, values: [layernorm, rmsnorm], default: layernorm, aliases: [normalization], help: "the kind of every norm"}
  norm_eps: {type: float, default: 1e-05, min: 0, aliases: [norm_epsilon, layernorm_epsilon], help: "what every norm adds to the variance"}
  activation: {type: enum, values: [gelu, swiglu], default: gelu, help: "the MLP's activation"}
  position: {type: enum, values: [learned, rope], default: learned, aliases: [position_embedding_type], help: "the position embedding"}
  rope_base: {type: float, default: 10000.0, min: 1, aliases: [rotary_base], help: "the base of RoPE's frequencies"}
  bias: {type: bool, default: on, aliases: [add_bias_linear], help: "biases in linear layers and LayerNorm"}
  qk_norm: {type: bool, default: off, aliases: [qk_layernorm], help: "norms on queries and keys"}
  tied: {type: bool, default: on, aliases: [share_embeddings_and_output_weights], help: "the output head uses the embedding's weight"}
  dropout: {type: float, default: 0.0, min: 0, aliases: [hidden_dropout, attention_dropout], help: "on the embedding, the attention probabilities and both residual branches"}
  label_smoothing: {type: float, default: 0.0, min: 0, help: "the share of each target that is spread over the vocabulary"}
  experts: {type: int, default: 0, min: 0, max: 256, aliases: [num_experts, num_moe_experts], help: "experts in each layer, each an MLP of width ffn; 0 is a dense MLP"}
  topk: {type: int, default: 2, min: 1, aliases: [moe_router_topk], help: "the experts that each token goes to"}
  aux_loss: {type: float, default: 0.0, min: 0, aliases: [moe_aux_loss_coeff], help: "the weight of each sample's load-balancing loss, which is Megatron's seq_aux_loss"}
  z_loss: {type: float, default: 0.0, min: 0, aliases: [moe_z_loss_coeff], help: "the weight of the router's z loss"}
  expert_bias: {type: bool, default: off, aliases: [moe_router_enable_expert_bias], help: "sigmoid scores in place of softmax, and a buffer that shifts the choice toward idle experts"}
  expert_bias_rate: {type: float, default: 0.001, min: 0, aliases: [moe_router_bias_update_rate], help: "how far that buffer moves in a step"}
  shared_ffn: {type: int, default: 0, min: 0, aliases: [moe_shared_expert_intermediate_size], help: "the width of a shared expert, which every token goes through; 0 is none"}
  ep: {type: int, default: 1, min: 1, max: 256, aliases: [expert_model_parallel_size], help: "expert parallelism; it takes its ranks from tp * cp * dp, and adds none"}
  expert_tp: {type: int, default: 0, min: 0, max: 16384, aliases: [expert_tensor_parallel_size], help: "tensor parallelism within each expert; 0 is tp"}
  dispatcher: {type: enum, values: [alltoall, allgather], default: alltoall, aliases: [moe_token_dispatcher_type], help: "a token is sent to its experts' ranks, or gathered by all"}
  grouped_gemm: {type: bool, default: off, aliases: [moe_grouped_gemm], help: "a rank's experts run together on one buffer of tokens, and not one after another"}
  data: {type: path, default: "", aliases: [data_path], help: "a file of more than seq bytes, each of them a token; without one, tokens are synthetic"}
  masked: {type: bool, default: off, help: "each sample has its own number of tokens that count in the loss"}
  blank_every: {type: int, default: 0, min: 0, help: "one sample in so many has no token that counts; 0 is none"}
  packed: {type: bool, default: off, aliases: [reset_attention_mask, reset_position_ids], help: "each sample is several documents: attention stays within one, and its positions start at 0"}
  seed: {type: int, default: 1, min: 0, help: "seeds the weights, the data and dropout"}
  steps: {type: int, default: 8, min: 1, aliases: [train_iters, max_steps], help: "optimizer steps"}
  micro_batch: {type: int, default: 1, min: 1, max: 1048576, size: on, aliases: [micro_batch_size], help: "samples in a microbatch"}
  global_batch: {type: int, default: 4, min: 1, size: on, aliases: [global_batch_size], help: "samples in a step"}
  optimizer: {type: enum, values: [adamw, sgd, muon], default: adamw, help: "AdamW, SGD with momentum, or Muon for the layers' matrices with AdamW for the rest"}
  lr: {type: float, default: 0.001, min: 0, help: "the learning rate, which is constant"}
  adam_beta1: {type: float, default: 0.9, min: 0, help: "the decay of Adam's mean"}
  adam_beta2: {type: float, default: 0.95, min: 0, help: "the decay of Adam's squares"}
  adam_eps: {type: float, default: 1e-08, min: 0, help: "what Adam adds to the deviation; a smaller one lets the noise of a gradient that is truly zero part layouts"}
  momentum: {type: float, default: 0.9, min: 0, aliases: [sgd_momentum, muon_momentum], help: "SGD's or Muon's momentum"}
  weight_decay: {type: float, default: 0.1, min: 0, help: "SGD adds the decay to the gradient"}
  decay_vectors: {type: bool, default: off, help: "biases and the weights of norms decay too"}
  clip: {type: float, default: 1.0, min: 0, aliases: [clip_grad], help: "the limit of the gradient norm; 0 is none"}
  loss_scale: {type: float, default: 1.0, min: 0, help: "multiplies the backward pass; the gradients are divided by it again"}
  numerics: {type: enum, values: [exact, native], default: exact, help: "float64 around the FP8 casts, or bf16 with fp32 masters"}
  fp8: {type: enum, values: [off, delayed, current, rowwise, block, mxfp8, nvfp4], default: off, aliases: [fp8_recipe], help: "the recipe"}
  fp8_format: {type: enum, values: [auto, hybrid, e4m3], default: auto, help: "hybrid has E5M2 gradients; auto is the recipe's choice"}
  fp8_scales: {type: enum, values: [auto, fp32, pow2], default: auto, help: "pow2 rounds scales down to powers of two; auto is the recipe's choice"}
  fp8_block: {type: int, default: 128, min: 1, max: 1048576, help: "the side of a tile"}
  fp8_margin: {type: int, default: 0, min: 0, max: 127, help: "scales are divided by 2 to this power"}
  fp8_history: {type: int, default: 16, min: 1, max: 1048576, aliases: [fp8_amax_history_len], help: "the length of the amax history"}
  fp8_algorithm: {type: enum, values: [max, most_recent], default: max, aliases: [fp8_amax_compute_algo], help: "which amax of the history gives the scale"}
  nvfp4_with: {type: flags, values: [hadamard, stochastic, square_weights], default: on, help: "the Hadamard transform of wgrad's operands, stochastic rounding of gradients, and 16 x 16 tiles for weights"}
  bf16_first_layers: {type: int, default: 0, min: 0, aliases: [num_layers_at_start_in_bf16], help: "layers at the start without FP8"}
  bf16_last_layers: {type: int, default: 0, min: 0, aliases: [num_layers_at_end_in_bf16], help: "layers at the end without FP8"}
  te_scaling: {type: bool, default: off, help: "TransformerEngine's scales, which depend on the layout"}
  fp8_weight_cache: {type: bool, default: on, help: "a weight is cast once a step, and not for each microbatch"}
  expect_tensor_cores: {type: bool, default: off, help: "on a GPU in native numerics, an emulated GEMM fails the case"}
  tp: {type: int, default: 1, min: 1, max: 16384, aliases: [tensor_model_parallel_size], help: "tensor parallelism; the embedding and the loss are split by vocabulary"}
  pp: {type: int, default: 1, min: 1, max: 16384, aliases: [pipeline_model_parallel_size], help: "pipeline stages, on the 1F1B schedule"}
  dp: {type: int, default: 1, min: 1, max: 16384, aliases: [data_parallel_size], help: "data parallelism"}
  cp: {type: int, default: 1, min: 1, max: 16384, aliases: [context_parallel_size], help: "context parallelism: each rank has an early and a late chunk of every sample"}
  cp_comm: {type: enum, values: [p2p, all_gather, a2a], default: p2p, aliases: [cp_comm_type], help: "keys and values go round a ring, or are gathered; or ranks trade their tokens for heads"}
  vpp: {type: int, default: 1, min: 1, max: 16384, aliases: [virtual_pipeline_model_parallel_size], help: "interleaved chunks on each stage"}
  sp: {type: bool, default: off, aliases: [sequence_parallel], help: "sequence parallelism"}
  sp_fp8_gather: {type: bool, default: on, help: "sequence parallelism gathers FP8 codes, and not values that are then cast"}
  overlap: {type: flags, values: [grad, param, tp, p2p, ep, cp], default: off, aliases: [overlap_grad_reduce, overlap_param_gather, tp_comm_overlap, overlap_p2p_comm, overlap_moe_expert_parallel_comm, moe_shared_expert_overlap], help: "communication that runs beside computation"}
  bucket_size: {type: int, default: 16384, min: 1, aliases: [ddp_bucket_size], help: "the elements after which a gradient bucket closes"}
  dist_opt: {type: bool, default: off, aliases: [use_distributed_optimizer], help: "the distributed optimizer: each bucket is cut into a shard for each of its cp * dp replicas, wherever its parameters end"}
  fp8_param_gather: {type: bool, default: off, help: "each rank casts its shard of a master, and FP8 bytes are gathered; a weight that some GEMM needs in high precision is gathered as usual"}
  recompute: {type: enum, values: [off, selective, full], default: off, aliases: [recompute_granularity], help: "selective recomputes the attention probabilities; full each layer, with the scales of its first pass"}
  offload: {type: flags, values: [activations, optimizer], default: off, aliases: [cpu_offloading, optimizer_cpu_offload], help: "what is kept on the host; an offloaded optimizer also runs there"}
  stream_delay: {type: float, default: 0.0, min: 0, help: "on a GPU, the milliseconds by which copies and overlapped NCCL calls are held back, so that a missing wait reads data that has not arrived"}
  eval_at: {type: int, default: 0, min: 0, help: "evaluate after this step; 0 is never"}
  eval_first: {type: bool, default: off, help: "evaluate before step 1"}
  save_at: {type: int, default: 0, min: 0, aliases: [save_interval], help: "save after this step, and train on; 0 is never"}
  resume_at: {type: int, default: 0, min: 0, help: "save after this step, and go on in a new launch; 0 is never"}
  resume_tp: {type: int, default: 0, min: 0, max: 16384, help: "tp after the resume; 0 keeps it"}
  resume_pp: {type: int, default: 0, min: 0, max: 16384, help: "pp after the resume, which ends interleaving; 0 keeps both"}
  resume_dp: {type: int, default: 0, min: 0, max: 16384, help: "dp after the resume; 0 keeps it"}
  resume_cp: {type: int, default: 0, min: 0, max: 16384, help: "cp after the resume; 0 keeps it"}
  resume_ep: {type: int, default: 0, min: 0, max: 256, help: "ep after the resume; 0 keeps it"}
  resave: {type: bool, default: off, help: "straight after the load, save again, and train on from that checkpoint"}
  resume_optimizer: {type: bool, default: on, help: "off loads the weights and scales, and starts the optimizer afresh"}
  phase: {type: enum, values: [whole, save, resume], default: whole, help: "the manifest sets it for the two launches of a resume"}
  capture_activations: {type: bool, default: off, help: "record each linear layer's input and output gradient at the captured steps, in the baseline too, so that they are compared"}
  inspect: {type: bool, default: off, help: "tensor and FP8 statistics, over all ranks and microbatches"}
  inspect_layers: {type: string, default: on, help: "use on, off, or layers.N, PART or layers.N.PART, or several joined by +; PART is qkv, proj, fc1, fc2", pattern: "on|off|(layers|(layers\\.)?(0|[1-9][0-9]*)(\\.(qkv|proj|fc1|fc2))?|qkv|proj|fc1|fc2)(\\+(layers|(layers\\.)?(0|[1-9][0-9]*)(\\.(qkv|proj|fc1|fc2))?|qkv|proj|fc1|fc2))*"}
  inspect_tensors: {type: flags, values: [activation, weight, gradient], default: on, help: "the tensors that are inspected"}
  inspect_start: {type: int, default: 1, min: 1, help: "the first step that is inspected"}
  inspect_end: {type: int, default: 0, min: 0, help: "the last one; 0 is the run's last"}
  inspect_freq: {type: int, default: 1, min: 1, help: "one step in so many is inspected"}
  fp8_off_layers: {type: string, default: off, help: "use on, off, or layers.N, PART or layers.N.PART; PART is qkv, proj, fc1, fc2", pattern: "on|off|layers|(layers\\.)?(0|[1-9][0-9]*)(\\.(qkv|proj|fc1|fc2))?|qkv|proj|fc1|fc2"}
  override_layers: {type: string, default: layers, help: "use on, off, or layers.N, PART or layers.N.PART; PART is qkv, proj, fc1, fc2", pattern: "on|off|layers|(layers\\.)?(0|[1-9][0-9]*)(\\.(qkv|proj|fc1|fc2))?|qkv|proj|fc1|fc2"}
  fp8_off_gemms: {type: flags, values: [fprop, dgrad, wgrad], default: off, help: "these GEMMs run in high precision"}
  current_tensors: {type: flags, values: [activation, weight, gradient], default: off, help: "these tensors use current scaling, whatever the recipe"}
  fake_quant: {type: enum, values: [off, e4m3, e5m2, mxfp8_e4m3, mxfp8_e5m2], default: off, help: "GEMMs run in high precision, on operands that were quantized and dequantized"}
  fake_quant_gemms: {type: flags, values: [fprop, dgrad, wgrad], default: on, help: "the GEMMs whose operands are quantized so"}
  fake_quant_tensors: {type: flags, values: [activation, weight, gradient], default: on, help: "the operands that are quantized so"}

invalid:
  - when: "hidden % heads != 0"
    reason: "a hidden size of {hidden} cannot be split into {heads} heads"
    remedy: "choose heads that divides hidden"
  - when: "kv_heads > 0 and heads % kv_heads != 0"
    reason: "{heads} heads cannot share {kv_heads} key and value heads equally"
    remedy: "choose a kv_heads that divides heads"
  - when: "position == rope and (hidden // heads) % 2 != 0"
    reason: "RoPE turns pairs of features, and a head has {hidden // heads}"
    remedy: "make hidden / heads even"
  - when: "dropout >= 1"
    reason: "dropout is a probability, and {dropout} leaves nothing"
    remedy: "set it below 1"
  - when: "label_smoothing >= 1"
    reason: "label_smoothing is a probability, and {label_smoothing} leaves no label"
    remedy: "set it below 1"
  - when: "experts > 0 and seq % (cp * tp) != 0"
    reason: "each of the cp * tp ranks routes an equal share of the {seq} tokens"
    remedy: "make seq a multiple of cp * tp"
  - when: "experts > 0 and topk > experts"
    reason: "a token cannot go to {topk} of {experts} experts"
    remedy: "lower topk, or raise experts"
  - when: "experts > 0 and shared_ffn % tp != 0"
    reason: "the shared expert is split over the tensor-parallel ranks"
    remedy: "make shared_ffn a multiple of tp"
  - when: "ep > 1 and (experts == 0 or experts % ep != 0)"
    reason: "{experts} experts cannot be dealt to {ep} ranks"
    remedy: "make experts a multiple of ep"
  - when: "expert_tp == 0 and (cp * dp) % ep != 0"
    reason: "ep takes its {ep} ranks from cp * dp, which is {cp * dp}"
    remedy: "raise dp or cp, or set expert_tp below tp"
  - when: "experts > 0 and expert_tp > 0 and (tp * cp * dp) % (expert_tp * ep) != 0"
    reason: "expert_tp * ep takes its {expert_tp * ep} ranks from tp * cp * dp, which is {tp * cp * dp}"
    remedy: "make the first divide the second"
  - when: "experts > 0 and expert_tp > 0 and (ffn % expert_tp != 0 or ffn == 0 and (4 * hidden) % expert_tp != 0)"
    reason: "each expert's width is split over {expert_tp} ranks"
    remedy: "make ffn a multiple of expert_tp"
  - when: "data != '' and vocab < 256"
    reason: "text is read as bytes, and vocab is {vocab}"
    remedy: "set vocab to 256 or more"
  - when: "blank_every == 1 or blank_every > 0 and global_batch == 1"
    reason: "a step would have no token that counts"
    remedy: "make blank_every and global_batch at least 2"
  - when: "global_batch % (micro_batch * dp) != 0"
    reason: "a global batch of {global_batch} cannot be dealt to the data-parallel ranks in microbatches of
      {micro_batch}"
    remedy: "make global_batch a multiple of micro_batch * dp"
  - when: "optimizer != sgd and (adam_beta1 >= 1 or adam_beta2 >= 1)"
    reason: "with a beta of 1 or more, Adam never takes in a gradient"
    remedy: "set both below 1"
  - when: "optimizer != sgd and adam_eps == 0"
    reason: "Adam would divide by 0 where a gradient is 0"
    remedy: "set adam_eps above 0"
  - when: "optimizer != adamw and momentum >= 1"
    reason: "with a momentum of {momentum}, no gradient is ever forgotten"
    remedy: "set it below 1"
  - when: "loss_scale == 0"
    reason: "a loss scale of 0 leaves no gradient"
    remedy: "set it above 0"
  - when: "fp8 != off and bf16_first_layers >= layers - bf16_last_layers"
    reason: "bf16_first_layers and bf16_last_layers leave no layer in FP8"
    remedy: "lower them, or set fp8 to off"
  - when: "fp8 == delayed and numerics == native and fp8_margin > 60"
    reason: "with a margin of {fp8_margin}, the product of a GEMM's two inverse scales can overflow fp32"
    remedy: "use at most 60, or exact numerics"
  - when: "fp8 == nvfp4 and nvfp4_with has hadamard and sp and sp_fp8_gather and tp > 1 and (micro_batch * seq) % (16 *
      tp) != 0"
    reason: "the Hadamard transform mixes 16 tokens, and each rank casts {micro_batch * seq // tp}"
    remedy: "make micro_batch * seq a multiple of 16 * tp, or turn sp_fp8_gather off"
  - when: "fp8 == nvfp4 and nvfp4_with has hadamard and cp > 1 and (seq % (32 * cp) != 0 or sp and sp_fp8_gather and
      (micro_batch * seq) % (16 * cp * tp) != 0)"
    reason: "the Hadamard transform mixes 16 tokens, and a context-parallel chunk has {seq // (2 * cp)}"
    remedy: "make seq a multiple of 32 * cp * tp, or take hadamard out of nvfp4_with"
  - when: "fp8 == nvfp4 and nvfp4_with has hadamard and experts > 0 and (expert_tp > 0 and (expert_tp * ep) % (tp * cp)
      != 0 or expert_tp == 0 and ep % cp != 0)"
    reason: "the Hadamard transform mixes 16 tokens, and an expert's replicas would share those of a microbatch"
    remedy: "make expert_tp * ep a multiple of tp * cp, or take hadamard out of nvfp4_with"
  - when: "te_scaling and fp8 == delayed and not fp8_weight_cache"
    reason: "without the cache, TransformerEngine's delayed scaling gives a weight new bytes in each microbatch"
    remedy: "turn fp8_weight_cache on"
  - when: "heads % tp != 0"
    reason: "{heads} heads cannot be split over {tp} tensor-parallel ranks"
    remedy: "choose a tp that divides heads"
  - when: "kv_heads > 0 and kv_heads % tp != 0 and tp % kv_heads != 0"
    reason: "kv_heads, {kv_heads}, is neither a multiple nor a divisor of tp"
    remedy: "change one of them"
  - when: "(2 * kv_heads * (hidden // heads)) % tp != 0"
    reason: "the key and value features cannot be split over tp ranks"
    remedy: "raise kv_heads or hidden, or lower tp"
  - when: "ffn % tp != 0 or vocab % tp != 0"
    reason: "ffn and vocab are split over the tensor-parallel ranks"
    remedy: "make both multiples of tp"
  - when: "layers % (pp * vpp) != 0"
    reason: "{layers} layers cannot be split evenly over the pipeline's stages and chunks"
    remedy: "make layers a multiple of pp * vpp"
  - when: "cp > 1 and seq % (2 * cp) != 0"
    reason: "{seq} tokens cannot be cut into two chunks for each of {cp} ranks"
    remedy: "make seq a multiple of 2 * cp"
  - when: "cp > 1 and cp_comm == a2a and (heads % (tp * cp) != 0 or kv_heads % (tp * cp) != 0)"
    reason: "all-to-all context parallelism splits the heads over tp * cp ranks"
    remedy: "make heads and kv_heads multiples of tp * cp, or choose another cp_comm"
  - when: "vpp > 1 and pp == 1"
    reason: "vpp interleaves pipeline stages, and there is only one"
    remedy: "set pp above 1, or vpp to 1"
  - when: "vpp > 1 and global_batch % (micro_batch * dp * pp) != 0"
    reason: "an interleaved pipeline takes its microbatches in groups of pp"
    remedy: "make global_batch a multiple of micro_batch * dp * pp"
  - when: "sp and seq % (cp * tp) != 0"
    reason: "sequence parallelism cannot split {seq} tokens over cp * tp ranks"
    remedy: "make seq a multiple of cp * tp, or turn sp off"
  - when: "fp8_param_gather and not dist_opt"
    reason: "only the distributed optimizer gathers parameters"
    remedy: "turn dist_opt on, or fp8_param_gather off"
  - when: "fp8_param_gather and fp8 == off"
    reason: "there are no FP8 parameters to gather without an FP8 recipe"
    remedy: "choose a recipe with fp8, or turn fp8_param_gather off"
  - when: "eval_at > steps or save_at > steps or resume_at >= steps"
    reason: "the run ends at step {steps}, too early for eval_at, save_at or resume_at"
    remedy: "raise steps; a resume needs a step after it"
  - when: "resume_at == 0 and (resume_tp + resume_pp + resume_dp + resume_cp + resume_ep > 0 or not resume_optimizer or
      resave)"
    reason: "resave and the other resume_ keys describe a resume, and there is none"
    remedy: "set resume_at"
  - when: "te_scaling and fp8 == delayed and resume_ep > 0 and resume_ep != ep"
    reason: "TransformerEngine shares delayed amaxes among experts by their place on a rank, which another ep changes"
    remedy: "turn te_scaling off, or keep ep"
  - when: "phase != whole and resume_at == 0"
    reason: "phase names a launch of a resume, and there is none"
    remedy: "leave it out, and set resume_at"
  - when: "inspect and (inspect_start > steps or inspect_end > 0 and inspect_end < inspect_start)"
    reason: "no step is left to inspect"
    remedy: "change inspect_start or inspect_end"
  - when: "inspect and (inspect_tensors == off or inspect_layers == 'off')"
    reason: "no tensor is left to inspect"
    remedy: "change inspect_tensors or inspect_layers"
  - when: "largest_number(inspect_layers) >= layers"
    reason: "inspect_layers is {inspect_layers}, and the last layer is layers.{layers - 1}"
    remedy: "name a layer that the model has"
  - when: "largest_number(fp8_off_layers) >= layers"
    reason: "fp8_off_layers is {fp8_off_layers}, and the last layer is layers.{layers - 1}"
    remedy: "name a layer that the model has"
  - when: "override_layers == 'off' and (fake_quant != off or fp8 != off and fp8_off_gemms != off)"
    reason: "override_layers leaves no layer for fake_quant or fp8_off_gemms"
    remedy: "name some layers, or turn those off"
  - when: "largest_number(override_layers) >= layers"
    reason: "override_layers is {override_layers}, and the last layer is layers.{layers - 1}"
    remedy: "name a layer that the model has"

baseline:
  - set: {ep: 1, expert_tp: 0, tp: 1, cp: 1, resume_tp: 0, resume_cp: 0, resume_ep: 0}
    when: "not (te_scaling and fp8 in [delayed, current] and (fp8 == current or current_tensors != off or fake_quant !=
      off or experts > 0 and (max(ep, resume_ep) > 1 or expert_tp > 0)))"
    reason: "TransformerEngine's current scaling gives each shard its own scale, and its experts' scales depend on their
      ranks"
  - set: {dispatcher: alltoall, grouped_gemm: off, fp8_weight_cache: on, pp: 1, cp_comm: p2p, vpp: 1, sp: off,
      sp_fp8_gather: on, overlap: off, bucket_size: 16384, dist_opt: off, fp8_param_gather: off, recompute: off,
      offload: off, stream_delay: 0.0, eval_at: 0, eval_first: off, save_at: 0, resume_pp: 0, resave: off, inspect: off,
      inspect_layers: on, inspect_tensors: on, inspect_start: 1, inspect_end: 0, inspect_freq: 1}
  - set: {micro_batch: 1}
    when: "fake_quant == off and (fp8 == off or current_tensors == off and (fp8 == delayed and not te_scaling or experts
      == 0 and (fp8 == block and seq % fp8_block == 0 or fp8 == mxfp8 and seq % 32 == 0)))"
    reason: "a scale covers several samples of a microbatch"
  - set: {dp: 1, resume_dp: 0}
    when: "not (te_scaling and fp8 in [delayed, current] and (fp8 == delayed or experts > 0 and (max(ep, resume_ep) > 1
      or expert_tp > 0)))"
    reason: "TransformerEngine updates delayed scales after each microbatch, and casts an expert's tokens from several
      ranks as one"
  - set: {resume_at: 0}
    when: "resume_optimizer and not (te_scaling and fp8 in [delayed, current] and resume_tp + resume_dp + resume_cp +
      resume_ep > 0)"
    reason: "the resume starts the optimizer afresh, or changes TransformerEngine's scales"

# In exact numerics the baseline already holds these options to the byte.
twin:
  - set: {fp8_weight_cache: on, overlap: off, recompute: off, offload: off, stream_delay: 0.0, eval_at: 0, eval_first:
      off, save_at: 0, resave: off, inspect: off, inspect_layers: on, inspect_tensors: on, inspect_start: 1,
      inspect_end: 0, inspect_freq: 1}
    when: "numerics == native"
  - set: {sp_fp8_gather: on}
    when: "numerics == native and (fp8 != nvfp4 or not nvfp4_with has hadamard or (micro_batch * seq) % (16 * cp *
      max(tp, resume_tp)) == 0)"
    reason: "a rank has too few tokens for the Hadamard transform"
  - set: {bucket_size: 16384, dist_opt: off, fp8_param_gather: off}
    when: "numerics == native and (transport == threads or max(tp, resume_tp) <= 2 and max(dp, resume_dp) * max(cp,
      resume_cp) * if(experts > 0 and expert_tp > 0, max(tp, resume_tp), 1) <= 2)"
    reason: "beyond two ranks, the order of NCCL's sums depends on the buckets"
  - set: {resume_at: 0}
    when: "numerics == native and (resume_optimizer and resume_tp + resume_pp + resume_dp + resume_cp + resume_ep == 0)"
    reason: "the resume starts the optimizer afresh, or changes the layout"

features:
  shared_kv: "kv_heads > 0 and kv_heads < max(tp, resume_tp)"
  tied_embedding: "tied and max(pp, resume_pp) > 1"
  dropout: "dropout > 0"
  experts: "experts > 0"
  aux_loss: "experts > 0 and aux_loss > 0"
  z_loss: "experts > 0 and z_loss > 0"
  expert_bias: "experts > 0 and expert_bias"
  shared_expert: "experts > 0 and shared_ffn > 0"
  ep: "max(ep, resume_ep) > 1"
  dispatch.alltoall: "experts > 0 and dispatcher == alltoall"
  dispatch.allgather: "experts > 0 and dispatcher == allgather"
  grouped_gemm: "experts > 0 and grouped_gemm"
  packed: packed
  loss_scale: "loss_scale != 1"
  fp8:
    when: "fp8_off_layers == 'off' and fake_quant == off and fp8_off_gemms == off"
    ran: "fp8 != off"
  fp8.fprop:
    when: "fp8_off_layers == 'off' and fake_quant == off and (fp8_off_gemms == off or override_layers == 'layers')"
    ran: "fp8 != off and not fp8_off_gemms has fprop"
  fp8.dgrad:
    when: "fp8_off_layers == 'off' and fake_quant == off and (fp8_off_gemms == off or override_layers == 'layers')"
    ran: "fp8 != off and not fp8_off_gemms has dgrad"
  fp8.wgrad:
    when: "fp8_off_layers == 'off' and fake_quant == off and (fp8_off_gemms == off or override_layers == 'layers')"
    ran: "fp8 != off and not fp8_off_gemms has wgrad"
  nvfp4.hadamard:
    when: "fp8_off_layers == 'off' and fake_quant == off and fp8_off_gemms == off and current_tensors == off"
    ran: "fp8 == nvfp4 and nvfp4_with has hadamard"
  nvfp4.stochastic:
    when: "fp8_off_layers == 'off' and fake_quant == off and fp8_off_gemms == off and current_tensors == off"
    ran: "fp8 == nvfp4 and nvfp4_with has stochastic"
  fp8_weight_cache:
    when: "fp8_off_layers == 'off' and fake_quant == off and fp8_off_gemms == off and resume_dp == 0 and not (experts >
      0 and (max(ep, resume_ep) > 1 or expert_tp > 0))"
    ran: "fp8 != off and fp8_weight_cache and not fp8_param_gather and (global_batch > micro_batch * dp or recompute ==
      full)"
  fp8.emulated:
    when: "expect_tensor_cores and numerics == native and device == cuda"
    ran: "not expect_tensor_cores"
  tp: "max(tp, resume_tp) > 1"
  pp: "max(pp, resume_pp) > 1"
  dp: "max(dp, resume_dp, cp, resume_cp) > 1"
  cp: "max(cp, resume_cp) > 1"
  cp.p2p: "max(cp, resume_cp) > 1 and cp_comm == p2p"
  cp.all_gather: "max(cp, resume_cp) > 1 and cp_comm == all_gather"
  cp.a2a: "max(cp, resume_cp) > 1 and cp_comm == a2a"
  vpp: "vpp > 1"
  sp: "sp and max(tp, resume_tp) > 1"
  sp.fp8_gather:
    when: "fp8_off_layers == 'off' and fake_quant == off and fp8_off_gemms == off"
    ran: "sp and sp_fp8_gather and fp8 != off and max(tp, resume_tp) > 1"
  overlap.tp: "overlap has tp and max(tp, resume_tp) > 1"
  overlap.p2p: "overlap has p2p and max(pp, resume_pp) > 1"
  overlap.grad:
    when: "not overlap has grad or (experts == 0 or expert_tp == 0) and (fp8_param_gather and fp8_off_layers == 'off'
      and fake_quant == off and fp8_off_gemms == off or bucket_size * max(tp, resume_tp) * max(pp, resume_pp) <= 2 *
      layers * hidden * (hidden + if(experts > 0, 0, if(ffn > 0, ffn, 4 * hidden))))"
    ran: "overlap has grad and max(dp, resume_dp, cp, resume_cp) > 1"
  overlap.cp: "overlap has cp and max(cp, resume_cp) > 1 and cp_comm == p2p"
  overlap.ep:
    when: "not overlap has ep or experts == 0 or max(ep, resume_ep) > 1 and (shared_ffn > 0 or dispatcher == alltoall
      and not grouped_gemm and experts > max(ep, resume_ep))"
    ran: "overlap has ep and experts > 0"
  overlap.param:
    when: "not overlap has param or (experts == 0 or expert_tp == 0) and (fp8_param_gather and fp8_off_layers == 'off'
      and fake_quant == off and fp8_off_gemms == off or bucket_size * max(tp, resume_tp) * max(pp, resume_pp) <= 2 *
      layers * hidden * (hidden + if(experts > 0, 0, if(ffn > 0, ffn, 4 * hidden))))"
    ran: "overlap has param and dist_opt and (resume_at > 0 and if(resume_dp > 0, resume_dp, dp) * if(resume_cp > 0,
      resume_cp, cp) > 1 or dp * cp > 1 and if(resume_at > 0, resume_at, steps) > if(eval_first, 1, 0) + if(eval_at > 0
      and eval_at < if(resume_at > 0, resume_at, steps), 1, 0) + if(save_at > 0 and save_at < if(resume_at > 0,
      resume_at, steps) and save_at != eval_at, 1, 0))"
  dist_opt: dist_opt
  fp8_param_gather:
    when: "fp8_off_layers == 'off' and fake_quant == off and fp8_off_gemms == off"
    ran: fp8_param_gather
  recompute.selective:
    when: "cp == 1 or cp_comm != p2p"
    ran: "recompute == selective"
  recompute.full: "recompute == full"
  offload.activations: "offload has activations"
  offload.optimizer: "offload has optimizer"
  eval: "eval_at > 0 or eval_first"
  checkpoint.save: "resume_at > 0 or save_at > 0"
  checkpoint.load: "resume_at > 0"
  checkpoint.resave: resave
  capture_activations: capture_activations
  inspect: inspect
  fake_quant: "fake_quant != off and (fake_quant_tensors has activation and (fake_quant_gemms has fprop or
      fake_quant_gemms has wgrad) or fake_quant_tensors has weight and (fake_quant_gemms has fprop or fake_quant_gemms
      has dgrad) or fake_quant_tensors has gradient and (fake_quant_gemms has dgrad or fake_quant_gemms has wgrad))"
# End of what is generated
