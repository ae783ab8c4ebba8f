no_fp8:
  enabled: true
  layers: {layer_types: [first]}
  transformer_engine:
    DisableFP8Layer: {enabled: true}
own_scales:
  enabled: true
  layers: {layer_types: [second]}
  transformer_engine:
    PerTensorScaling: {enabled: true, gemms: [fprop, dgrad, wgrad], tensors: [weight, activation, gradient]}
