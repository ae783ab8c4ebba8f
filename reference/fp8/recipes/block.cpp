// TransformerEngine's block scaling: 1 x fp8_block, and square tiles for weights.
#include "fp8/recipe.h"

namespace reference {

const Recipe& block_recipe() {
  static constexpr Recipe kRecipe{
      .name = "block",
      .tile =
          [](TensorKind kind, const Config& config) {
            return Tile{kind == TensorKind::kWeight ? config.fp8_block : 1, config.fp8_block};
          },
      .scale =
          [](const Tensor& amax, const Format& format, const Config& config) {
            return apply_scale_rounding(ratio_scale(format.max, amax), config, true);
          },
      .fast_accumulation = false,
  };
  return kRecipe;
}

}  // namespace reference
