# A case file: one run for each row of the matrix. `fp8check run cases` runs them all.
trainer: my-trainer # runners/my-trainer.yaml
tier: L0 # L0 every PR, L1 on the label, L2 nightly
config:
  steps: 5
  numerics: exact # float64 around any FP8 casts, so that every layout must give the same result
matrix:
  dp: [1, 2]
# Each case is compared with its one-rank baseline. To catch changes over time as well, delete the
# next line and run `fp8check golden record cases`.
golden: off
