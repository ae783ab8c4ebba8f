// The ways to choose scales, and which of them each GEMM of each layer uses.
#pragma once

#include "config/config.h"
#include "device/device.h"

namespace reference {

struct Recipe {
  RecipeKind kind;

  // For a GEMM that contracts along the rows' length. The other orientation transposes it.
  Tile (*tile)(TensorKind tensor, const Config& config);

  // fp32 in and out. It must give the same bits on every device. Null with two levels of scales,
  // which fp8/nvfp4.h gives.
  Tensor (*scale)(const Device& device, const Tensor& amax, const Format& format,
                  const Config& config);

  const Format* gradient_format = &kE4M3;  // unless fp8_format says otherwise
  bool is_delayed = false;                 // the amax is that of earlier casts
  bool fast_accumulation = true;           // in fprop
  bool has_e8m0_scales = false;

  bool has_two_levels() const { return scale == nullptr; }
};

const Recipe& find_recipe(RecipeKind kind);

// How one GEMM wants one of its operands.
struct CastRule {
  const Recipe* recipe = nullptr;  // null: in high precision
  const Format* format = nullptr;
  bool is_fake = false;  // dequantized again, for a GEMM in high precision
  bool has_hadamard = false;
  bool is_stochastic = false;

  bool operator==(const CastRule&) const = default;
};

// The format of gradients under the case's recipe.
const Format& gradient_format(const Config& config);

// For the linear layer `name`, in transformer layer `layer`: the case's recipe, less the bf16
// layers and after the overrides.
CastRule cast_rule(const Config& config, const std::string& name, int64_t layer, GemmKind gemm,
                   TensorKind tensor);

}  // namespace reference
