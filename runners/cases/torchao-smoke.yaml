# The same FP8 weight bytes at every TP size, against one golden.
trainer: torchao
tier: L0
config: {fp8: current}
matrix:
  tp: [1, 2, 4]
