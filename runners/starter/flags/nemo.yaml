# What `init` makes of the Hydra overrides of a Megatron-Bridge script. README.md here explains the fields.
stack: NeMo's Megatron-Bridge
mentions: [megatron.bridge, "script:fp8check.trainers.nemo_recipe\n"]
notes:
  - Overrides cut your model down to two narrow layers on mock data, and each axis to two ranks.
  - Only the command was read. If your recipe has FP8 or experts, set `fp8` or `experts` in the case file.
config: {steps: 3, seq: 64, ffn: 128, dist_opt: on}
axes: [tp, pp]
flags:
  - {names: model.tensor-model-parallel-size, set: {tp: $}}
  - {names: model.pipeline-model-parallel-size, set: {pp: $}}
  - {names: model.context-parallel-size, set: {cp: $}}
  - {names: model.expert-model-parallel-size, is: "1"}
  - {names: model.expert-model-parallel-size, set: {ep: $, experts: 4, bias: off, sp: on}}
  - {names: model.sequence-parallel, is: "[tT]rue", set: {sp: on}}
  - {names: model.recompute-granularity, is: [full, selective], set: {recompute: $}}
  - {names: mixed-precision, is: "*fp8?delayed*", set: {fp8: delayed, fp8_param_gather: on}}
  - {names: mixed-precision, is: "*fp8?current*", set: {fp8: current, fp8_param_gather: on}}
  - {names: mixed-precision, is: "*mxfp8*", set: {fp8: mxfp8, fp8_param_gather: on}}
  - {names: mixed-precision, is: "*subchannel*", set: {fp8: block, hidden: 256, ffn: 256, seq: 256}}
  - {names: mixed-precision, is: "*fp4*", cannot: the manifest does not pass NVFP4 on}
  - {names: mixed-precision.fp8, is: [hybrid, e4m3], set: {fp8: current, fp8_format: $}}
  - {names: mixed-precision.fp8-recipe, is: [delayed, mxfp8], if: fp8, set: {fp8: $}}
  - {names: mixed-precision.fp8-recipe, is: blockwise, if: fp8, set: {fp8: block, hidden: 256, ffn: 256, seq: 256}}
  - {names: mixed-precision.fp8-param-gather, is: "[tT]rue", if: fp8, set: {fp8_param_gather: on}}
  - names: [mixed-precision*, model.num-layers, model.hidden-size, model.seq-length, "model.*pipeline*",
            train.*, dataset.*, tokenizer.*, checkpoint.*, logger.*, comm-overlap*, profiling*, scheduler.*-iters, scheduler.*-samples]
