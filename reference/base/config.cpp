#include "base/config.h"

#include "base/error.h"

namespace reference {
namespace {

template <typename AnyConfig, typename Visitor>
void for_each_key(AnyConfig& config, const Visitor& visit) {
  visit("layers", config.layers);
  visit("hidden", config.hidden);
  visit("heads", config.heads);
  visit("kv_heads", config.kv_heads);
  visit("ffn", config.ffn);
  visit("seq", config.seq);
  visit("vocab", config.vocab);
  visit("norm", config.norm);
  visit("activation", config.activation);
  visit("position", config.position);
  visit("bias", config.bias);
  visit("qk_norm", config.qk_norm);
  visit("tied", config.tied);
  visit("dropout", config.dropout);
  visit("label_smoothing", config.label_smoothing);
  visit("data", config.data);
  visit("masked", config.masked);
  visit("blank_every", config.blank_every);
  visit("seed", config.seed);
  visit("steps", config.steps);
  visit("micro_batch", config.micro_batch);
  visit("global_batch", config.global_batch);
  visit("lr", config.lr);
  visit("weight_decay", config.weight_decay);
  visit("clip", config.clip);
  visit("loss_scale", config.loss_scale);
  visit("numerics", config.numerics);
  visit("fp8", config.fp8);
  visit("fp8_format", config.fp8_format);
  visit("fp8_scales", config.fp8_scales);
  visit("fp8_block", config.fp8_block);
  visit("fp8_margin", config.fp8_margin);
  visit("fp8_history", config.fp8_history);
  visit("fp8_algorithm", config.fp8_algorithm);
  visit("bf16_first_layers", config.bf16_first_layers);
  visit("bf16_last_layers", config.bf16_last_layers);
  visit("te_scaling", config.te_scaling);
  visit("fp8_weight_cache", config.fp8_weight_cache);
  visit("tp", config.tp);
  visit("pp", config.pp);
  visit("dp", config.dp);
  visit("vpp", config.vpp);
  visit("sp", config.sp);
  visit("sp_fp8_gather", config.sp_fp8_gather);
  visit("overlap", config.overlap);
  visit("bucket_size", config.bucket_size);
  visit("dist_opt", config.dist_opt);
  visit("fp8_param_gather", config.fp8_param_gather);
  visit("recompute", config.recompute);
  visit("offload", config.offload);
  visit("stream_delay", config.stream_delay);
  visit("eval_at", config.eval_at);
  visit("eval_first", config.eval_first);
  visit("save_at", config.save_at);
  visit("resume_at", config.resume_at);
  visit("resume_optimizer", config.resume_optimizer);
  visit("phase", config.phase);
  visit("inspect", config.inspect);
  visit("inspect_layers", config.inspect_layers);
  visit("inspect_tensors", config.inspect_tensors);
  visit("inspect_start", config.inspect_start);
  visit("inspect_end", config.inspect_end);
  visit("inspect_freq", config.inspect_freq);
  visit("override_layers", config.override_layers);
  visit("fp8_off_layers", config.fp8_off_layers);
  visit("fp8_off_gemms", config.fp8_off_gemms);
  visit("current_tensors", config.current_tensors);
  visit("fake_quant", config.fake_quant);
  visit("fake_quant_gemms", config.fake_quant_gemms);
  visit("fake_quant_tensors", config.fake_quant_tensors);
  visit("device", config.device);
  visit("transport", config.transport);
  visit("scratch", config.scratch);
  visit("perturb", config.perturb);
  visit("capture", config.capture);
}

template <typename Value>
void read_value(const nlohmann::json& json, Value& value) {
  json.get_to(value);
}

void read_value(const nlohmann::json& json, int64_t& value) {
  if (!json.is_number_integer()) fail("it must be a whole number");
  json.get_to(value);
}

void read_value(const nlohmann::json& json, Selection& value) {
  value = Selection(json.get<std::string>());
}

template <typename Value>
nlohmann::json write_value(const Value& value) {
  return value;
}

nlohmann::json write_value(const Selection& value) {
  return value.text();
}

}  // namespace

Config parse_config(const nlohmann::json& object) {
  if (!object.is_object()) fail("the configuration must be one JSON object");
  Config config;
  for_each_key(config, [&](const char* key, auto& value) {
    const auto found = object.find(key);
    if (found == object.end()) return;
    try {
      read_value(*found, value);
    } catch (const std::exception&) {
      fail(key, " is ", found->dump(), ", which has the wrong type; give a value like ",
           write_value(value).dump());
    }
  });
  return config;
}

nlohmann::json describe(const Config& config) {
  nlohmann::json object;
  for_each_key(config,
               [&](const char* key, const auto& value) { object[key] = write_value(value); });
  return object;
}

}  // namespace reference
