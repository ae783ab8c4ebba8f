// MXFP8: 32 elements share a power of two, stored as an E8M0 byte.
#include <bit>

#include "fp8/recipe.h"

namespace reference {
namespace {

// The byte is e = ceil(log2(amax / max)) + 127, within 0..254, and the scale is 2^(127 - e).
Tensor mxfp8_scale(const Tensor& amax, const Format& format, const Config& /*config*/) {
  constexpr int32_t kUnit = 1 << 23;      // one step of the exponent
  constexpr int32_t kSmallest = 1 << 22;  // 2^-127, which is subnormal
  if (amax.is_cpu()) {
    return dense::map<float>(amax, [&](float value) {
      const auto bits = std::bit_cast<int32_t>(value * (1.0F / format.max));
      const int32_t exponent = bits <= kSmallest ? 0 : (bits + (kUnit - 1)) & -kUnit;
      return std::bit_cast<float>(std::max(254 * kUnit - exponent, +kSmallest));
    });
  }
  const Tensor bits = (amax * (1.0F / format.max)).view(at::kInt);
  const Tensor exponent =
      (bits + (kUnit - 1)).bitwise_and_(-kUnit).masked_fill_(bits <= kSmallest, 0);
  return at::rsub(exponent, 254 * kUnit).clamp_min_(kSmallest).view(at::kFloat);
}

}  // namespace

const Recipe& mxfp8_recipe() {
  static constexpr Recipe kRecipe{
      .name = "mxfp8",
      .tile =
          [](TensorKind, const Config&) {
            return Tile{1, 32};
          },
      .scale = mxfp8_scale,
      .has_e8m0_scales = true,
  };
  return kRecipe;
}

}  // namespace reference
