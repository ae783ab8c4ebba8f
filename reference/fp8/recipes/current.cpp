// One scale per tensor, from its own amax.
#include "fp8/recipe.h"

namespace reference {

const Recipe& current_recipe() {
  static constexpr Recipe kRecipe{
      .name = "current",
      .tile = whole_tensor,
      .scale =
          [](const Tensor& amax, const Format& format, const Config& config) {
            return apply_scale_rounding(ratio_scale(format.max, amax), config, false);
          },
      .gradient_format = &kE5M2,
  };
  return kRecipe;
}

}  // namespace reference
