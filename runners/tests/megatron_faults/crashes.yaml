# Run it with --set fault=NAME.
trainer: ./trainer.yaml
tier: L2
golden: off
config: {fp8: current, layers: 2, steps: 2, global_batch: 1, dist_opt: on}
matrix:
  te: [2.21.0, 2.8.0]
  fp8_param_gather: [off, on]
  inspect: [off, on]
  offload: [off, activations]
cover: 2
