# The options that change the result, in groups. Every layout of a preset shares one baseline run
# and one golden, provided that the files which use it keep the same `config`.
plain: {}
llama: &llama {norm: rmsnorm, activation: swiglu, position: rope, kv_heads: 2, tied: off, bias: off}
noisy: {dropout: 0.1, label_smoothing: 0.1, masked: on, micro_batch: 2, qk_norm: on, kv_heads: 1}
delayed: {fp8: delayed}
delayed-margin: {<<: *llama, fp8: delayed, fp8_margin: 1, fp8_history: 2, micro_batch: 2}
delayed-recent: {fp8: delayed, fp8_algorithm: most_recent, fp8_history: 1, masked: on, dropout: 0.1}
delayed-te: {fp8: delayed, te_scaling: on, fp8_history: 3}
current: {fp8: current}
current-pow2: {fp8: current, fp8_format: e4m3, fp8_scales: pow2, qk_norm: on, kv_heads: 1}
current-te: {fp8: current, te_scaling: on, activation: swiglu}
current-ends: {fp8: current, bf16_first_layers: 1, bf16_last_layers: 1, micro_batch: 2, clip: 0.25}
current-text: {fp8: current, data: _text.txt, vocab: 256, label_smoothing: 0.1}
rowwise: {fp8: rowwise}
rowwise-llama: {<<: *llama, fp8: rowwise, fp8_format: hybrid, masked: on}
block: {fp8: block, fp8_block: 16}
# No dimension is a multiple of 24: tiles straddle TP shards, token shards and the gate's end.
block-straddle: {fp8: block, fp8_block: 24, activation: swiglu, ffn: 80, kv_heads: 1}
block-ends: {fp8: block, fp8_block: 8, fp8_format: hybrid, bf16_last_layers: 2, tied: off, micro_batch: 2}
mxfp8: {fp8: mxfp8}
mxfp8-llama: {<<: *llama, fp8: mxfp8, qk_norm: on, dropout: 0.1, ffn: 80}
layer-off: {fp8: delayed, fp8_off_layers: layers.1, position: rope}
gemm-off: {fp8: current, fp8_off_gemms: dgrad, override_layers: fc1}
mixed-scaling: {fp8: delayed, current_tensors: weight+gradient, override_layers: layers.2}
fake: {fake_quant: e4m3, fake_quant_gemms: fprop+wgrad}
fake-mx: {fp8: current, fake_quant: mxfp8_e5m2, fake_quant_tensors: weight+gradient, override_layers: fc2}
