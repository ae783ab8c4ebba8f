# NeMo 2.1's FP8 pretrain-and-resume test: Hydra overrides, 3 steps, then a resume up to 6.
#
#   NEMO_DIR=~/NeMo GPT_DATA=/data/gpt fp8check golden record runners/examples/nemo-resume.yaml
#
# The original is judged by its exit status. Here the resumed run must also follow an unbroken one.
# It needs NeMo's container and 2 GPUs, which we lack: only its command lines have been checked.
tier: L1
timeout: 1800
config: {steps: 6, resume_at: 3, fp8: on}
matrix:
  layout:
    tp2: {tp: 2}
    pp2: {pp: 2}

trainer:
  command:
    - "{python}"
    - examples/nlp/language_modeling/megatron_gpt_pretraining.py
    - ["trainer.devices={ranks}", trainer.accelerator=gpu, "trainer.max_steps={steps}"]
    - [trainer.log_every_n_steps=1, trainer.val_check_interval=3, trainer.limit_val_batches=2]
    - "++exp_manager.explicit_log_dir={out}"
    - "++exp_manager.checkpoint_callback_params.dirpath={scratch}/checkpoints"
    - ["model.tensor_model_parallel_size={tp}", "model.pipeline_model_parallel_size={pp}"]
    - [model.num_layers=2, model.hidden_size=256, model.num_attention_heads=8]
    - [model.max_position_embeddings=128, model.encoder_seq_length=128, model.data.seq_length=128]
    - [model.optim.name=distributed_fused_adam, model.optim.lr=2e-4, model.optim.sched.min_lr=8e-5]
    # The schedule must not depend on where a phase stops.
    - [model.optim.sched.warmup_steps=1, model.optim.sched.constant_steps=1, ++model.optim.sched.max_steps=100]
    - [model.hidden_dropout=0, model.attention_dropout=0, model.ub_tp_comm_overlap=False]
    - [model.data.data_impl=mock, "model.data.data_prefix=[]"]
    - "model.tokenizer.vocab_file={env.GPT_DATA}/vocab.json"
    - "model.tokenizer.merge_file={env.GPT_DATA}/merges.txt"
    - [model.mcore_gpt=True, ++model.transformer_engine=True, "++model.fp8={fp8|True_False}"]
    - when: fp8
      args: [++model.fp8_hybrid=True, ++model.fp8_amax_history_len=1024, ++model.fp8_amax_compute_algo=max]
  cwd: "{env.NEMO_DIR}"
  launch: once # Lightning starts its own ranks
  transports: [{name: nccl, devices: [cuda]}]
  phases:
    - {name: train, when: resume_at > 0, set: {steps: "{resume_at}"}}
    - {name: resume, when: resume_at > 0, args: [exp_manager.resume_if_exists=True]}
  metrics:
    reader: tensorboard
    names: {loss: reduced_train_loss}
    step_offset: 1
  tolerance: {loss: 1e-3}

  keys:
    steps: {type: int, default: 6, min: 1}
    resume_at: {type: int, default: 0, min: 0}
    tp: {type: int, default: 1, min: 1}
    pp: {type: int, default: 1, min: 1}
    fp8: {type: bool, default: off}
  invalid:
    - when: resume_at % 3 != 0 or resume_at > steps
      reason: NeMo saves when it validates, every 3 steps
      remedy: make resume_at a multiple of 3, up to steps
  requires:
    - {packages: {nemo-toolkit: ">=2.0,<2.2", transformer-engine: ""}, gpus: ranks}
    - {when: fp8, compute_capability: 8.9}
  baseline:
    - set: {resume_at: 0}
    - {set: {tp: 1, pp: 1}, when: off, reason: NeMo's first weights depend on the layout}
