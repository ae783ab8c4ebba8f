# No other layout can show these faults.
trainer: ./trainer.yaml
tier: L2
golden: off
config: {reference: on, te: 2.21.0, fp8: current, layers: 2, steps: 2, global_batch: 2}
matrix:
  fault: [none, mask_off_by_one, wrong_epsilon, wrong_count]
