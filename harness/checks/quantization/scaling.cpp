#include "harness/checks/quantization/scaling.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

namespace fp8check {
namespace {

constexpr float kLargestFloat = std::numeric_limits<float>::max();

float current_scale(float amax, float largest, double epsilon) {
  amax = std::max(amax, static_cast<float>(epsilon));
  return amax > 0 && std::isfinite(amax) ? std::min(largest / amax, kLargestFloat) : 1;
}

float torchao_scale(float amax, float largest, double epsilon) {
  return static_cast<float>(largest / std::max<double>(amax, epsilon));
}

// The exponent is rounded up, so that nothing saturates.
float mxfp8_scale(float amax, float largest, double /*epsilon*/) {
  const float ratio = amax * (1 / largest);
  if (!std::isfinite(ratio)) return std::isnan(ratio) ? ratio : 0x1p-127F;
  int exponent = -127;
  if (ratio > 0 && std::frexp(ratio, &exponent) == 0.5F) --exponent;
  return std::ldexp(1.0F, -std::clamp(exponent, -127, 127));
}

// The largest tile then has E4M3's largest scale.
float nvfp4_tensor_scale(float amax, float largest, double /*epsilon*/) {
  return current_scale(amax, largest * largest_of(Dtype::kE4M3), 0);
}

float nvfp4_tile_inverse(float amax, float tensor_scale, float largest) {
  const uint8_t code = encode_fp8(amax * (tensor_scale * (1 / largest)), Dtype::kE4M3);
  return decode_fp8(code, Dtype::kE4M3) * (1 / tensor_scale);
}

using ScalingKind = Scaling::Kind;

// The first is the default.
constexpr std::array kScalings{
    Scaling{"any", ScalingKind::kAny},
    Scaling{"none", ScalingKind::kNone},
    Scaling{"delayed", ScalingKind::kDelayed},
    Scaling{"current", ScalingKind::kFromAmax, {0, 0}, false, 0, current_scale},
    Scaling{"block", ScalingKind::kFromAmax, {128, 128}, true, 0, current_scale},
    Scaling{"mxfp8", ScalingKind::kFromAmax, {1, 32}, false, 0, mxfp8_scale},
    Scaling{"nvfp4",
            ScalingKind::kFromAmax,
            {16, 16},
            false,
            0,
            nvfp4_tensor_scale,
            nvfp4_tile_inverse},
    Scaling{"torchao", ScalingKind::kFromAmax, {0, 0}, false, 1e-12, torchao_scale},
    Scaling{"rowwise", ScalingKind::kFromAmax, {1, 0}, true, 1e-12, torchao_scale},
};

float without_mantissa(float scale) {
  return std::bit_cast<float>(std::bit_cast<uint32_t>(scale) & 0xFF800000U);
}

}  // namespace

std::span<const Scaling> scalings() {
  return kScalings;
}

void Quantization::use(const Scaling& other) {
  scaling = &other;
  tile = other.tile;
  columnwise_tile.reset();
  power_of_two = other.power_of_two;
  epsilon = other.epsilon;
  hadamard = stochastic = false;
}

Tile Quantization::tile_for(const Role& role) const {
  return role.is_columnwise() ? columnwise_tile.value_or(Tile{tile[1], tile[0]}) : tile;
}

float Quantization::scale_for(float amax, Dtype actual_format) const {
  const float scale = scaling->formula(amax, largest_of(actual_format), epsilon);
  return power_of_two ? without_mantissa(scale) : scale;
}

void DelayedScale::update(float amax, Dtype format, const Quantization& rule) {
  if (!(amax > 0)) return;  // idle: the history does not roll
  history_.push_back(amax);
  if (history_.size() > rule.history) history_.pop_front();
  const float chosen =
      rule.most_recent ? amax : *std::max_element(history_.begin(), history_.end());
  if (!std::isfinite(chosen)) return;
  amax_ = chosen;
  scale_ = std::min(std::ldexp(largest_of(format), -rule.margin) / chosen, kLargestFloat);
  if (rule.power_of_two) scale_ = without_mantissa(scale_);
}

}  // namespace fp8check
