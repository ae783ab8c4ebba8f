// torchao's rowwise scaling: one scale for each vector along the contraction.
#include "fp8/recipe.h"

namespace reference {

const Recipe& rowwise_recipe() {
  static constexpr Recipe kRecipe{
      .name = "rowwise",
      .tile =
          [](TensorKind, const Config&) {
            return Tile{1, 0};
          },
      .scale =
          [](const Tensor& amax, const Format& format, const Config& config) {
            const Tensor floored = amax.to(at::kDouble).clamp_min_(1e-12);
            const Tensor scale = at::full_like(floored, format.max).div_(floored).to(at::kFloat);
            return apply_scale_rounding(scale, config, true);
          },
  };
  return kRecipe;
}

}  // namespace reference
