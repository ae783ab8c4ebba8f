statistics:
  enabled: true
  layers: {layer_name_regex_pattern: .*}
  transformer_engine:
    LogTensorStats:
      enabled: true
      tensors: [weight, activation, gradient]
      stats: [min, max, mean, l1_norm, l2_norm, cur_amax, dynamic_range]
    LogFp8TensorStats:
      enabled: true
      tensors: [weight, activation, gradient]
      stats: [underflows%, mse, scale_inv_min, scale_inv_max]
