trainer: reference          # a manifest's name, a path to one, or one written inline
tier: L0                    # L0 every PR, L1 on the label, L2 nightly
config: {layers: 4, hidden: 64, heads: 4, seq: 32, vocab: 128, steps: 8, micro_batch: 1, global_batch: 4, numerics: exact}
matrix:                     # any config key can be an axis
  tp: [1, 2]
  pp: [1, 2]
  dp: [1, 2]
  fp8: [off, delayed, current]
  overlap: [off, on]
cover: all                  # or 2, 3, 4: a covering array of that strength
timeout: 120                # seconds
