#pragma once

#include <array>
#include <string_view>

#include "base/config.h"
#include "fp8/format.h"
#include "fp8/tiling.h"

namespace reference {

// The three tensors that a linear layer quantizes, and its three GEMMs.
enum class TensorKind { kActivation, kWeight, kGradient };
enum class GemmKind { kFprop, kDgrad, kWgrad };

inline const char* name_of(TensorKind kind) {
  return std::array{"activation", "weight", "gradient"}.at(static_cast<int>(kind));
}

inline const char* name_of(GemmKind kind) {
  return std::array{"fprop", "dgrad", "wgrad"}.at(static_cast<int>(kind));
}

// A way to choose scales. To add one, define it in fp8/recipes/ and list it in recipe.cpp.
struct Recipe {
  std::string_view name;

  // For a GEMM that contracts along the rows' length. The other orientation transposes it.
  Tile (*tile)(TensorKind kind, const Config& config);

  // fp32 in and out. It must give the same bits on every device.
  Tensor (*scale)(const Tensor& amax, const Format& format, const Config& config);

  const Format* gradient_format = &kE4M3;  // unless fp8_format says otherwise
  bool is_delayed = false;                 // the amax is that of earlier casts
  bool fast_accumulation = true;           // in fprop
  bool has_e8m0_scales = false;
};

const Recipe& find_recipe(std::string_view name);

// Shared by the recipes.
Tile whole_tensor(TensorKind kind, const Config& config);

// limit / amax, correctly rounded and finite; 1 where amax is 0 or not finite.
Tensor ratio_scale(float limit, const Tensor& amax);

namespace plain {
Tensor ratio_scale(float limit, const Tensor& amax);
}

Tensor inverse_scale(const Tensor& scale);

// Rounds down to a power of two if fp8_scales says so, or leaves it to the recipe's `by_default`.
Tensor apply_scale_rounding(const Tensor& scale, const Config& config, bool by_default);

}  // namespace reference
