# A record and its goldens as version 1 wrote them. They must pass for ever: never write them again.
trainer:
  command: [cp, -r, ../record/., "{out}"]
  launch: once
  ranks: 2
  checks: [replicas, quantization]
  features: {fp8: steps > 0}
  recipe:
    - {scaling: delayed, format: E4M3, history: 16}
    - {names: plain.weight, require: [fp8, scales]}
    - {names: tiled.weight, scaling: block, tile: [2, 2], require: fp8}
tier: L0
config: {steps: 2}
matrix: {numerics: [exact, native]}
