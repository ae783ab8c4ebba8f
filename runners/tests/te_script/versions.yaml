description: The paths that differ between releases of TransformerEngine.
trainer: ./trainer.yaml
tier: L0
compare: off
stall: 300
matrix:
  te: ["2.8.0", "2.20.2"]
  path:
    layer: {model: layer, fp8: delayed, cache: on, recompute: on}
    ops: {model: ops, fp8: delayed}
    experts: {model: experts, fp8: block}
    inspected: {fp8: delayed, inspect: statistics}
    stored: {fp8: mxfp8, fp8_params: on, optimizer: adamw}
    nvfp4: {fp8: nvfp4, numerics: exact}
