#include "fp8/recipes.h"

#include <cmath>

#include "base/error.h"
#include "fp8/nvfp4.h"

namespace reference {
namespace {

Tile whole_tensor(TensorKind /*tensor*/, const Config& /*config*/) {
  return {};
}

Tile one_row(TensorKind /*tensor*/, const Config& /*config*/) {
  return {1, 0};
}

Tile strips_and_square_weights(TensorKind tensor, const Config& config) {
  return {tensor == TensorKind::kWeight ? config.fp8_block : 1, config.fp8_block};
}

Tile strips_of_32(TensorKind /*tensor*/, const Config& /*config*/) {
  return {1, 32};
}

Tile nvfp4_tile(TensorKind tensor, const Config& config) {
  const bool is_square =
      tensor == TensorKind::kWeight && config.nvfp4_with.has(Nvfp4Technique::kSquareWeights);
  return {is_square ? kNvfp4Block : 1, kNvfp4Block};
}

// `own` is the recipe's choice, which fp8_scales may replace.
Tensor rounded(const Device& device, const Tensor& scale, const Config& config, ScaleRounding own) {
  const ScaleRounding chosen = config.fp8_scales == ScaleRounding::kAuto ? own : config.fp8_scales;
  return chosen == ScaleRounding::kPow2 ? device.power_of_two_below(scale) : scale;
}

Tensor delayed_scale(const Device& device, const Tensor& amax, const Format& format,
                     const Config& config) {
  return device.ratio_scale(std::ldexp(format.max, static_cast<int>(-config.fp8_margin)), amax);
}

Tensor current_scale(const Device& device, const Tensor& amax, const Format& format,
                     const Config& config) {
  return rounded(device, device.ratio_scale(format.max, amax), config, ScaleRounding::kFp32);
}

Tensor rowwise_scale(const Device& device, const Tensor& amax, const Format& format,
                     const Config& config) {
  return rounded(device, device.floored_ratio_scale(format.max, amax), config,
                 ScaleRounding::kPow2);
}

Tensor block_scale(const Device& device, const Tensor& amax, const Format& format,
                   const Config& config) {
  return rounded(device, device.ratio_scale(format.max, amax), config, ScaleRounding::kPow2);
}

Tensor mxfp8_scale(const Device& device, const Tensor& amax, const Format& format,
                   const Config& /*config*/) {
  return device.e8m0_scale(format.max, amax);
}

// Rowwise scaling is torchao's, and the others are TransformerEngine's.
constexpr std::array kRecipes{
    Recipe{.kind = RecipeKind::kDelayed,
           .tile = whole_tensor,
           .scale = delayed_scale,
           .gradient_format = &kE5M2,
           .is_delayed = true},
    Recipe{.kind = RecipeKind::kCurrent,
           .tile = whole_tensor,
           .scale = current_scale,
           .gradient_format = &kE5M2},
    Recipe{.kind = RecipeKind::kRowwise, .tile = one_row, .scale = rowwise_scale},
    Recipe{.kind = RecipeKind::kBlock,
           .tile = strips_and_square_weights,
           .scale = block_scale,
           .fast_accumulation = false},
    Recipe{.kind = RecipeKind::kMxfp8,
           .tile = strips_of_32,
           .scale = mxfp8_scale,
           .has_e8m0_scales = true},
    Recipe{.kind = RecipeKind::kNvfp4, .tile = nvfp4_tile, .scale = nullptr},
};
static_assert(kRecipes.size() + 1 == spellings(RecipeKind::kOff).size(),
              "each value of `fp8` but off needs a row");

CastRule fake_rule(FakeQuant kind) {
  switch (kind) {
    case FakeQuant::kE4m3:
      return {&find_recipe(RecipeKind::kCurrent), &kE4M3, /*is_fake=*/true};
    case FakeQuant::kE5m2:
      return {&find_recipe(RecipeKind::kCurrent), &kE5M2, /*is_fake=*/true};
    case FakeQuant::kMxfp8E4m3:
      return {&find_recipe(RecipeKind::kMxfp8), &kE4M3, /*is_fake=*/true};
    case FakeQuant::kMxfp8E5m2:
      return {&find_recipe(RecipeKind::kMxfp8), &kE5M2, /*is_fake=*/true};
    case FakeQuant::kOff:
      break;
  }
  return {};
}

// The transform cancels in wgrad only if both of its operands have it.
CastRule nvfp4_rule(const Config& config, GemmKind gemm, TensorKind tensor,
                    Flags<TensorKind> current) {
  const bool both = !current.has(TensorKind::kActivation) && !current.has(TensorKind::kGradient);
  const Flags<Nvfp4Technique> with = config.nvfp4_with;
  return {
      .recipe = &find_recipe(RecipeKind::kNvfp4),
      .format = &kE2M1,
      .has_hadamard = gemm == GemmKind::kWgrad && both && with.has(Nvfp4Technique::kHadamard),
      .is_stochastic = tensor == TensorKind::kGradient && with.has(Nvfp4Technique::kStochastic)};
}

bool has_fp8(const Config& config, const std::string& name, int64_t layer) {
  return config.fp8 != RecipeKind::kOff && layer >= config.bf16_first_layers &&
         layer < config.layers - config.bf16_last_layers && !config.fp8_off_layers.matches(name);
}

}  // namespace

const Recipe& find_recipe(RecipeKind kind) {
  const auto* found = std::ranges::find(kRecipes, kind, &Recipe::kind);
  if (found == kRecipes.end()) fail("there is no recipe ", name_of(kind));
  return *found;
}

const Format& gradient_format(const Config& config) {
  if (config.fp8_format == FormatChoice::kAuto && config.fp8 != RecipeKind::kOff)
    return *find_recipe(config.fp8).gradient_format;
  return config.fp8_format == FormatChoice::kHybrid ? kE5M2 : kE4M3;
}

CastRule cast_rule(const Config& config, const std::string& name, int64_t layer, GemmKind gemm,
                   TensorKind tensor) {
  const bool overridden = config.override_layers.matches(name);
  if (overridden && config.fake_quant != FakeQuant::kOff) {
    const bool chosen = config.fake_quant_gemms.has(gemm) && config.fake_quant_tensors.has(tensor);
    return chosen ? fake_rule(config.fake_quant) : CastRule{};
  }
  if (!has_fp8(config, name, layer) || (overridden && config.fp8_off_gemms.has(gemm))) return {};
  const Flags<TensorKind> current = overridden ? config.current_tensors : Flags<TensorKind>();
  const bool is_current = current.has(tensor);
  if (config.fp8 == RecipeKind::kNvfp4 && !is_current)
    return nvfp4_rule(config, gemm, tensor, current);
  return {&find_recipe(is_current ? RecipeKind::kCurrent : config.fp8),
          tensor == TensorKind::kGradient ? &gradient_format(config) : &kE4M3};
}

}  // namespace reference
