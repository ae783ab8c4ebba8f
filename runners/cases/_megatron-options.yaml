# The presets of the Megatron covers. Each axis there takes a few of them.
none: {}

tp2: {tp: 2}
tp2-sp: {tp: 2, sp: on}

pp2: {pp: 2}
interleaved: {pp: 2, vpp: 2, layers: 4, global_batch: 4}

ring: {cp: 2, cp_comm: p2p}
all-gather: {cp: 2, cp_comm: all_gather}
all-to-all: {cp: 2, cp_comm: a2a}

sequential: {experts: 4, bias: off, aux_loss: 0.01}
grouped: {experts: 4, bias: off, grouped_gemm: on, expert_bias: on}

ep2: {ep: 2}
ep2-overlap: {ep: 2, ep_overlap: on, global_batch: 4}

distributed: {dist_opt: on}
precision-aware: {dist_opt: on, precision_aware: on}
fsdp: {dist_opt: on, fsdp: on}

latent: {mla: on, hidden: 128}

mtp: {mtp: 1, tied: off}

resume: {resume_at: 2, steps: 4}

statistics: {inspect: on}
layer-off: {fp8_off_layers: fc1}
gemm-off: {fp8_off_gemms: dgrad}
per-tensor: {current_tensors: activation+gradient}
fake: {fake_quant: e4m3}
