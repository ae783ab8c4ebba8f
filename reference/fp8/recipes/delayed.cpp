// One scale per tensor, from the amax history that fp8/amax_history.h keeps.
#include <cmath>

#include "fp8/recipe.h"

namespace reference {

const Recipe& delayed_recipe() {
  static constexpr Recipe kRecipe{
      .name = "delayed",
      .tile = whole_tensor,
      .scale =
          [](const Tensor& amax, const Format& format, const Config& config) {
            return ratio_scale(std::ldexp(format.max, static_cast<int>(-config.fp8_margin)), amax);
          },
      .gradient_format = &kE5M2,
      .is_delayed = true,
  };
  return kRecipe;
}

}  // namespace reference
