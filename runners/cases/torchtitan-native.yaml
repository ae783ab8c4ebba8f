# float8 on a GPU's tensor cores, in bf16. It also runs on the CPU, where torchao emulates the GEMMs.
trainer: torchtitan
tier: L1
golden: off
config: {numerics: native, hidden: 128, seq: 64, global_batch: 2}
include:
  - {fp8: current, dp: 2}
  - {fp8: current, dp: 2, fp8_param_gather: on}
  - {fp8: current, dp: 2, tp: 2}
  - {fp8: current, cp: 2}
  - {fp8: current, dp: 2, recompute: full, resume_at: 2}
  - {fp8: current, model: llama4, dp: 2, ep: 2}
  - {fp8: rowwise, dp: 2}
  - {fp8: rowwise, dp: 2, pp: 2, global_batch: 4, mend_pp_loss: on}
