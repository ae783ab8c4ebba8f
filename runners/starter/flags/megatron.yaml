# What `init` and `import megatron --small` make of the flags of pretrain_gpt.py, for a manifest that
# extends megatron-lm. README.md here explains the rows. Keys that start with _ are for
# harness/import/small_megatron.cpp, which also cuts the sizes down.
flags:
  # Model
  - {names: --normalization, is: RMSNorm, set: {norm: rmsnorm}}
  - {names: --position-embedding-type, is: rope, set: {position: rope}}
  - {names: --position-embedding-type, is: learned_absolute}
  - {names: --use-rotary-position-embeddings, set: {position: rope}}
  - {names: --group-query-attention, set: {kv_heads: 1}}
  - {names: --swiglu, set: {activation: swiglu}}
  - {names: --disable-bias-linear, set: {bias: off}}
  - {names: --qk-layernorm, set: {qk_norm: on}}
  - {names: --untie-embeddings-and-output-weights, set: {tied: off}}
  - {names: --multi-latent-attention, set: {mla: on, position: rope}}
  - {names: --mtp-num-layers, set: {mtp: $}}
  - {names: --transformer-impl, is: local, set: {te: "off"}}
  - {names: --attention-backend, is: flash, note: FlashAttention is not emulated; TransformerEngine chooses}
  - {names: --window-size, value: "8,0"}
  - {names: [--linear-attention-freq, --window-attn-skip-freq, --no-rope-freq], value: "2"}
  - {names: [--linear-key-head-dim, --linear-value-head-dim], value: "16"}
  - {names: [--linear-num-key-heads, --linear-num-value-heads], value: "{heads}"}
  - {names: --experimental-attention-variant, is: gated_delta_net, pass: on, needs: flash-linear-attention}

  # Experts
  - {names: --num-experts, set: {experts: $}}
  - {names: [--moe-router-topk, --moe-router-group-topk], is: "1", pass: on}
  - {names: --moe-router-group-topk, value: "1"}
  - {names: --moe-router-num-groups, value: "2"}
  - {names: [--moe-ffn-hidden-size, --moe-shared-expert-intermediate-size], value: "{ffn}"}
  - {names: --moe-layer-freq, is: "1"}
  - {names: --moe-layer-freq, value: "[0]+[1]*{layers - 1}"}
  - {names: --moe-grouped-gemm, if: experts, set: {grouped_gemm: on}}
  - {names: --moe-router-enable-expert-bias, if: experts, set: {expert_bias: on}}
  - {names: --moe-aux-loss-coeff, if: experts, set: {aux_loss: $}}
  - {names: --moe-router-load-balancing-type, is: sinkhorn, if: experts, set: {routing: rank}, pass: on}
  - {names: --moe-router-load-balancing-type, is: global_aux_loss, if: experts, set: {routing: batch}, pass: on}
  - {names: [--moe-expert-capacity-factor, --moe-z-loss-coeff], if: experts, set: {routing: rank}, pass: on}
  - {names: --moe-token-dispatcher-type, is: flex, note: its kernels need NVLink; the all-to-all dispatcher runs}
  - {names: [--moe-enable-deepep, --moe-flex-dispatcher-backend, --moe-deepep-*, --moe-hybridep-*]}
  - {names: --moe-router-force-load-balancing, note: its random routes depend on the layout}

  # Optimizer and precision
  - {names: --fp16, set: {fp16: on, loss_scale: 1024}}
  - {names: --weight-decay, set: {weight_decay: $}}
  - {names: --clip-grad, set: {clip: $}}
  - {names: --calculate-per-token-loss, set: {per_token_loss: on}}
  - {names: --use-precision-aware-optimizer, set: {precision_aware: on}}
  - {names: [--exp-avg-dtype, --exp-avg-sq-dtype], is: bf16, set: {adam_dtype: bf16}}
  - {names: [--exp-avg-dtype, --exp-avg-sq-dtype, --main-grads-dtype, --main-params-dtype], when: precision_aware}
  - {names: --optimizer, is: [muon, dist_muon], pass: on, needs: emerging-optimizers}
  - {names: [--hidden-dropout, --attention-dropout], is: ["0", "0.0"]}
  - {names: [--hidden-dropout, --attention-dropout], note: its masks depend on the layout}

  # FP8 and FP4
  - {names: --fp8-format, set: {fp8: delayed, fp8_format: $}}
  - {names: --fp8-recipe, is: tensorwise, if: fp8_format, set: {fp8: current}}
  - {names: --fp8-recipe, is: blockwise, if: fp8_format, set: {fp8: block}}
  - {names: --fp8-recipe, is: [delayed, mxfp8], if: fp8_format, set: {fp8: $}}
  - {names: --fp8-recipe, if: fp8_format, cannot: no check knows this recipe}
  - {names: --fp8-margin, if: fp8_format, set: {fp8_margin: $}}
  - {names: --fp8-amax-history-len, if: fp8_format, set: {fp8_history: $}}
  - {names: --fp8-amax-compute-algo, if: fp8_format, set: {fp8_algorithm: $}}
  - {names: --fp8-param-gather, if: fp8_format, set: {fp8_param_gather: on}}
  - {names: --fp4-format, set: {fp8: nvfp4}}
  - {names: --first-last-layers-bf16, if: fp8, set: {bf16_first_layers: 1, bf16_last_layers: 1}}

  # Layout. A flag that needs an axis is left out of the baseline with it.
  - {names: --tensor-model-parallel-size, set: {tp: $}}
  - {names: --pipeline-model-parallel-size, set: {pp: $}}
  - {names: --context-parallel-size, set: {cp: $}}
  - {names: --expert-model-parallel-size, set: {ep: $}}
  - {names: --expert-tensor-parallel-size, is: "1", pass: on}
  - {names: --expert-tensor-parallel-size, value: "{if(experts > 0, tp, tp * cp)}"} # without experts it only aligns two grids
  - {names: --sequence-parallel, set: {sp: on}}
  - {names: --num-layers-per-virtual-pipeline-stage, set: {vpp: 2}}
  - {names: --num-virtual-stages-per-pipeline-rank, set: {vpp: $}}
  - {names: --pipeline-model-parallel-layout, set: {vpp: 2}, note: the layers are split evenly and interleaved}
  - {names: [--account-for-*-in-pipeline-split], note: the layers are split evenly}
  - {names: --decoder-first-pipeline-num-layers, set: {_uneven: on}, value: "1", when: pp == 2 and vpp == 1}
  - {names: --decoder-last-pipeline-num-layers, set: {_uneven: on}, value: "{layers - 1}", when: pp == 2 and vpp == 1}
  - {names: --microbatch-group-size-per-virtual-pipeline-stage, value: "{global_batch // dp}", when: vpp > 1}
  - {names: --overlap-p2p-communication-warmup-flush, when: overlap has p2p}
  - {names: --cp-comm-type, is: [p2p, all_gather, a2a], set: {cp_comm: $}}
  - {names: --cp-comm-type, is: allgather, set: {cp_comm: all_gather}}
  - {names: --cp-comm-type, set: {cp_comm: a2a}, note: two ranks make one level; they exchange all to all}
  - {names: --use-distributed-optimizer, set: {dist_opt: on}}
  - {names: --num-distributed-optimizer-instances, set: {_two_instances: on}, value: "2", when: dist_opt and dp * cp > ep}
  - {names: --use-megatron-fsdp, set: {fsdp: on}}
  - {names: [--data-parallel-sharding-strategy, --outer-dp-sharding-strategy, --megatron-fsdp-*, --fsdp-*, --init-model-with-meta-device], when: fsdp}
  - {names: --use-torch-fsdp2, cannot: the probe does not follow Megatron's optimizers over PyTorch's FSDP2}
  - {names: --overlap-grad-reduce, set: {_overlap_grad: on}}
  - {names: --overlap-param-gather, set: {_overlap_param: on}}
  - {names: --overlap-param-gather-with-optimizer-step, when: overlap has param and vpp > 1}
  - {names: --tp-comm-overlap, set: {_overlap_tp: on}}
  - {names: --tp-comm-overlap-cfg, note: it is tuned to the original sizes}
  - {names: --no-overlap-p2p-communication, set: {_blocking_p2p: on}}
  - {names: --overlap-moe-expert-parallel-comm, set: {ep_overlap: on}}
  - {names: --delay-wgrad-compute, when: ep_overlap}
  - {names: --moe-shared-expert-overlap, when: ep > 1}
  - {names: --ddp-average-in-collective, set: {_needs_dp: on}, pass: on}
  - {names: --defer-embedding-wgrad-compute, cannot: it needs Apex's fused accumulation of gradients}
  - {names: [--cuda-graph-impl], is: none}
  - {names: [--cuda-graph-impl, --enable-cuda-graph, --external-cuda-graph], cannot: "CUDA graphs replay real kernels, which `exact` does not run"}

  # Memory
  - {names: --recompute-granularity, set: {recompute: $}}
  - {names: --recompute-activations, set: {recompute: selective}}
  - {names: [--recompute-modules, --moe-layer-recompute], when: recompute == selective}
  - {names: [--recompute-method, --distribute-saved-activations], when: recompute == full}
  - {names: --cpu-offloading-num-layers, is: "0"}
  - {names: --cpu-offloading-num-layers, set: {offload: activations}}
  - {names: --optimizer-cpu-offload, set: {offload: optimizer, precision_aware: on}}
  - {names: --ckpt-format, is: fsdp_dtensor}
  - {names: --ckpt-format, when: not fsdp}

  # What happens in a long run, or needs the original's files
  - {names: --error-injection-rate, cannot: the run is meant to go wrong}
  - {names: [--export-kd-*, --export-te-mcore-model], cannot: it needs ModelOpt and a teacher's checkpoint}
  - {names: [--rampup-batch-size, --step-batch-size-schedule], note: the batch has one size}
  - {names: [--fim-data, --sft], note: the data is mock data}
  - {names: [--log-params-norm, --log-num-zeros-in-grad], pass: on}

  # megatron-lm has its own sizes, data, schedule, folders and logs.
  - names:
      [--num-layers, --encoder-num-layers, --hidden-size, --ffn-hidden-size, --num-attention-heads, --num-query-groups, --kv-channels,
       --seq-length, --encoder-seq-length, --max-position-embeddings, --make-vocab-size-divisible-by, --padded-vocab-size,
       --q-lora-rank, --kv-lora-rank, --qk-head-dim, --qk-pos-emb-head-dim, --v-head-dim, --normalization, --transformer-impl,
       --moe-router-topk, --bf16, --loss-scale*, --initial-loss-scale, --min-loss-scale, --hysteresis, --fp4-recipe, --num-layers-at-*,
       --reuse-grad-buf-for-mxfp8-param-ag, --hierarchical-context-parallel-sizes, --ddp-bucket-size, --ddp-num-buckets,
       --recompute-num-layers, --optimizer-offload-fraction, --wgrad-deferral-limit, --cuda-graph-*, --error-injection-type,
       --no-gradient-accumulation-fusion, --no-masked-softmax-fusion, --no-rope-fusion, --use-mcore-models,
       --micro-batch-size, --global-batch-size, --train-iters, --train-samples, --exit-*, --eval-*, --full-validation, --seed,
       --lr, --min-lr, --lr-*, --*-opt-param-scheduler,
       --data-path, --*-data-path, --data-args-path, --per-split-data-args-path, --data-cache-path, --split, --mock-data, --fim-*,
       --num-workers, --no-mmap-bin-files, --tokenizer-*, --*-tokenizer, --tiktoken-*, --vocab-*, --merge-file, --trust-remote-code,
       --save, --save-*, --load, --pretrained-checkpoint, --finetune, --no-load-*, --no-save-*, --ckpt-step, --non-persistent-*,
       --log-*, --logging-level, --timing-log-*, --tensorboard-*, --wandb-*, --profile, --profile-*, --use-pytorch-profiler,
       --record-memory-history, --memory-snapshot-path, --distributed-backend, --distributed-timeout-*, --local-rank,
       --enable-ft-package, --calc-ft-timeouts, --inprocess-*]
