# Models and recipes with experts, packed sequences, NVFP4 or Muon. As in _presets.yaml, every layout
# of one shares a baseline and a golden.
experts: {experts: 4, aux_loss: 0.01, z_loss: 0.001, fp8: current, packed: on}
experts-shared:
  {experts: 4, shared_ffn: 16, expert_bias: on, expert_bias_rate: 0.01, activation: swiglu, fp8: delayed,
   position: rope, rope_base: 500, dropout: 0.1}
experts-idle: {experts: 16, topk: 1, ffn: 16, bias: off, fp8: block, fp8_block: 8, optimizer: muon, momentum: 0.95}
nvfp4: {fp8: nvfp4, seq: 64, global_batch: 4, packed: on, position: rope, optimizer: muon}
experts-nvfp4: {experts: 4, ffn: 32, fp8: nvfp4, nvfp4_with: square_weights, optimizer: sgd, lr: 0.01}
