description: Megatron-LM's own pretrain_gpt.py, unedited, from the checkout in $MEGATRON_LM_DIR. See docs/megatron.md.
extends: megatron-core # its keys, rules and baselines
reads_config: off

command:
  - "{python}"
  # Megatron-LM has no flag for nvdlfw-inspect, so this starts it and then runs the script.
  - when: inspect or fp8_off_layers != off or fp8_off_gemms != off or current_tensors != off or fake_quant != off
    args: [-m, fp8check.trainers.megatron_inspect]
  - {when: folder == '', args: "{env.MEGATRON_LM_DIR}/{script}"}
  - {when: folder != '', args: "{here}/{folder}/{script}"}

  # Model
  - [--num-layers, "{layers}", --hidden-size, "{hidden}", --num-attention-heads, "{heads}"]
  - [--ffn-hidden-size, "{if(ffn > 0, ffn, 4 * hidden)}", --seq-length, "{seq}", --max-position-embeddings, "{seq}"]
  - [--normalization, "{norm|megatron}", --position-embedding-type, "{position|megatron}"]
  - {when: kv_heads > 0, args: [--group-query-attention, --num-query-groups, "{kv_heads}"]}
  - {when: swiglu or activation != gelu, args: --swiglu}
  - {when: not bias, args: --disable-bias-linear}
  - {when: qk_norm, args: --qk-layernorm}
  - {when: not tied, args: --untie-embeddings-and-output-weights}
  - when: mla
    args:
      - [--multi-latent-attention, --q-lora-rank, "{hidden}", --kv-lora-rank, "{hidden}", --rope-type, rope]
      - [--qk-head-dim, "{hidden // heads}", --qk-pos-emb-head-dim, "{hidden // heads}", --v-head-dim, "{(2 * hidden // heads)}"]
  - {when: mtp > 0, args: [--mtp-num-layers, "{mtp}"]}
  - when: experts > 0
    args:
      - [--num-experts, "{experts}", --moe-router-topk, "{topk}", --expert-model-parallel-size, "{ep}"]
      - [--moe-token-dispatcher-type, alltoall, --moe-router-dtype, fp32]
      - [--moe-router-load-balancing-type, seq_aux_loss, --moe-aux-loss-coeff, "{aux_loss}"]
  - {when: grouped_gemm, args: --moe-grouped-gemm}
  - {when: expert_bias, args: [--moe-router-enable-expert-bias, --moe-router-score-function, sigmoid]}
  - {when: te != 'off' or fp8 != off, args: [--transformer-impl, transformer_engine]}
  - when: te == 'off' and fp8 == off
    args: [--transformer-impl, local, --no-persist-layer-norm, --no-bias-gelu-fusion, --no-bias-dropout-fusion]
  # The first two need Apex.
  - [--no-gradient-accumulation-fusion, --no-masked-softmax-fusion, --no-rope-fusion]
  # Dropout masks and the vocabulary's padding would depend on the layout.
  - [--hidden-dropout, "0", --attention-dropout, "0", --make-vocab-size-divisible-by, "{(pad_vocab // tp)}"]

  # Data and optimizer
  - [--mock-data, --tokenizer-type, NullTokenizer, --vocab-size, "{vocab}", --num-workers, "0"]
  - [--data-cache-path, "{scratch}/data", --seed, "{seed}", --log-interval, "1"]
  - [--micro-batch-size, "{micro_batch}", --global-batch-size, "{global_batch}", --train-iters, "{steps}"]
  - [--lr, "{lr}", --lr-decay-style, constant, --weight-decay, "{weight_decay}", --clip-grad, "{clip}"]
  - {when: per_token_loss, args: --calculate-per-token-loss}
  - {when: not fp16, args: --bf16}
  - {when: backward_scale > 1, args: [--loss-scale, "{backward_scale}"]}
  - {when: fp16, args: [--fp16, --initial-loss-scale, "{loss_scale}", --hysteresis, "1", --accumulate-allreduce-grads-in-fp32]}
  - when: precision_aware or offload has optimizer
    args: [--use-precision-aware-optimizer, --exp-avg-dtype, "{adam_dtype}", --exp-avg-sq-dtype, "{adam_dtype}"]

  # FP8 and FP4
  - when: fp8 not in [off, nvfp4]
    args:
      - [--fp8-recipe, "{fp8|megatron}", --fp8-margin, "{fp8_margin}"]
      - [--fp8-format, "{if(fp8_format == hybrid or fp8_format == auto and fp8 in [delayed, current], 'hybrid', 'e4m3')}"]
      - [--fp8-amax-history-len, "{fp8_history}", --fp8-amax-compute-algo, "{fp8_algorithm}"]
  - {when: fp8 == nvfp4, args: [--fp4-format, e2m1, --fp4-recipe, nvfp4]}
  - {when: fp8_param_gather, args: --fp8-param-gather}
  - {when: fp8_param_gather and fp8 == mxfp8 and not fsdp, args: --reuse-grad-buf-for-mxfp8-param-ag}
  - when: bf16_first_layers + bf16_last_layers > 0
    args:
      - [--first-last-layers-bf16, --num-layers-at-start-in-bf16, "{bf16_first_layers}"]
      - [--num-layers-at-end-in-bf16, "{bf16_last_layers}"]

  # Layout
  - [--tensor-model-parallel-size, "{tp}", --pipeline-model-parallel-size, "{pp}"]
  - [--context-parallel-size, "{cp}", --cp-comm-type, "{cp_comm}", --ddp-bucket-size, "{bucket_size}"]
  - {when: vpp > 1, args: [--num-virtual-stages-per-pipeline-rank, "{vpp}"]}
  - {when: sp, args: --sequence-parallel}
  - {when: dist_opt, args: --use-distributed-optimizer}
  - when: fsdp
    args: [--use-megatron-fsdp, --data-parallel-sharding-strategy, optim_grads_params, --ckpt-format, fsdp_dtensor]
  - {when: overlap has grad, args: --overlap-grad-reduce}
  - {when: overlap has param and dist_opt, args: --overlap-param-gather}
  - {when: "overlap has tp and sp and tp > 1 and fp8 not in [block, nvfp4]", args: --tp-comm-overlap}
  - {when: not overlap has p2p, args: --no-overlap-p2p-communication}
  - {when: ep_overlap, args: --overlap-moe-expert-parallel-comm}
  - {when: cuda_graphs != off, args: [--cuda-graph-impl, "{cuda_graphs}", --cuda-graph-warmup-steps, "1", --te-rng-tracker]}

  # Memory
  - {when: recompute == selective, args: [--recompute-granularity, selective]}
  - when: recompute in [full, on]
    args: [--recompute-granularity, full, --recompute-method, uniform, --recompute-num-layers, "1"]
  - {when: offload has activations, args: [--cpu-offloading-num-layers, "{layers - 1}"]}
  - {when: offload has optimizer, args: [--optimizer-cpu-offload, --optimizer-offload-fraction, "0.5"]}

  # Between steps
  - [--eval-iters, "{min(eval_at, 1)}", --eval-interval, "{if(eval_at > 0, eval_at, steps + 1)}"]
  - {when: phase == save, args: [--save, "{scratch}/checkpoints", --save-interval, "{resume_at}", --exit-interval, "{resume_at}"]}
  - {when: phase == resume, args: [--load, "{scratch}/checkpoints", --exit-on-missing-checkpoint]}
  - {when: resume_tp + resume_pp > 0, args: --dist-ckpt-optim-fully-reshardable}
maps:
  megatron:
    {layernorm: LayerNorm, rmsnorm: RMSNorm, learned: learned_absolute, rope: rope,
     delayed: delayed, current: tensorwise, block: blockwise, mxfp8: mxfp8}

keys:
  checkout: {type: bool, default: on}
  cuda_graphs: {type: enum, values: [off, local, transformer_engine], default: off, aliases: [cuda_graph_impl], help: each layer is replayed as a CUDA graph}
  script: {type: string, default: pretrain_gpt.py, help: in the checkout}
  seed: {type: int, default: 1234, min: 1}
  layers: {type: int, default: 2, min: 1, size: on, aliases: [num_layers]}
  vocab: {type: int, default: 500, min: 16, size: on, aliases: [vocab_size]}
  pad_vocab: {type: int, default: 512, min: 1, aliases: [make_vocab_size_divisible_by], help: the embedding's rows are a multiple of this}
  weight_decay: {type: float, default: 0.01, min: 0}

invalid:
  - when: pad_vocab % tp != 0 or pad_vocab % max(resume_tp, 1) != 0
    reason: "a vocabulary padded to {pad_vocab}s cannot be split over {max(tp, resume_tp)} ranks"
    remedy: make pad_vocab a multiple of tp
