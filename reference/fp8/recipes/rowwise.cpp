// torchao's rowwise scaling: one scale for each vector along the contraction.
#include "fp8/recipe.h"

namespace reference {
namespace {

constexpr double kLeastAmax = 1e-12;

// Divided in float64.
Tensor torchao_scale(const Tensor& amax, const Format& format) {
  if (amax.is_cpu()) {
    return dense::map<float>(amax, [&](double value) {
      return static_cast<float>(format.max / std::max(value, kLeastAmax));
    });
  }
  const Tensor floored = amax.to(at::kDouble).clamp_min_(kLeastAmax);
  return at::full_like(floored, format.max).div_(floored).to(at::kFloat);
}

}  // namespace

const Recipe& rowwise_recipe() {
  static constexpr Recipe kRecipe{
      .name = "rowwise",
      .tile =
          [](TensorKind, const Config&) {
            return Tile{1, 0};
          },
      .scale =
          [](const Tensor& amax, const Format& format, const Config& config) {
            return apply_scale_rounding(torchao_scale(amax, format), config, true);
          },
  };
  return kRecipe;
}

}  // namespace reference
