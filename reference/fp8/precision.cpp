#include "fp8/precision.h"

#include <vector>

#include "base/error.h"

namespace reference {
namespace {

CastRule fake_rule(const std::string& fake_quant) {
  return {&find_recipe(fake_quant.starts_with("mxfp8") ? "mxfp8" : "current"),
          fake_quant.ends_with("e4m3") ? &kE4M3 : &kE5M2, /*is_fake=*/true};
}

bool has_fp8(const Config& config, const std::string& name, int64_t layer) {
  return config.fp8 != "off" && layer >= config.bf16_first_layers &&
         layer < config.layers - config.bf16_last_layers && !config.fp8_off_layers.matches(name);
}

}  // namespace

const Format& gradient_format(const Config& config) {
  if (config.fp8_format == "auto" && config.fp8 != "off")
    return *find_recipe(config.fp8).gradient_format;
  return config.fp8_format == "hybrid" ? kE5M2 : kE4M3;
}

CastRule cast_rule(const Config& config, const std::string& name, int64_t layer, GemmKind gemm,
                   TensorKind tensor) {
  const bool overridden = config.override_layers.matches(name);
  if (overridden && config.fake_quant != "off") {
    const bool chosen = config.fake_quant_gemms.has(name_of(gemm)) &&
                        config.fake_quant_tensors.has(name_of(tensor));
    return chosen ? fake_rule(config.fake_quant) : CastRule{};
  }
  if (!has_fp8(config, name, layer) || (overridden && config.fp8_off_gemms.has(name_of(gemm))))
    return {};
  const bool is_current = overridden && config.current_tensors.has(name_of(tensor));
  return {&find_recipe(is_current ? "current" : config.fp8),
          tensor == TensorKind::kGradient ? &gradient_format(config) : &kE4M3};
}

void validate_layer_selections(const Config& config) {
  std::vector<std::string> names;
  for (int64_t layer = 0; layer < config.layers; ++layer) {
    for (const char* part : {"qkv", "proj", "fc1", "fc2"})
      names.push_back(concat("layers.", layer, ".", part));
  }
  config.inspect_layers.expect_matches("inspect_layers", names);
  config.override_layers.expect_matches("override_layers", names);
  config.fp8_off_layers.expect_matches("fp8_off_layers", names);
}

}  // namespace reference
