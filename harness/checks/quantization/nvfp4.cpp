#include "harness/checks/quantization/nvfp4.h"

#include <fmt/format.h>

#include <cmath>

namespace fp8check {
namespace {

constexpr int64_t kMixedRows = 16;
constexpr uint32_t kNegatedRows = 0b1101'0111'1110'1000;  // the first row is the lowest bit

// In place, on 16 rows of `columns`, by butterflies.
void mix_rows(double* rows, int64_t columns) {
  for (int64_t i = 0; i < kMixedRows * columns; ++i)
    rows[i] *= ((kNegatedRows >> (i / columns)) & 1U) != 0 ? -0.25 : 0.25;
  for (int64_t apart = columns; apart < kMixedRows * columns; apart *= 2) {
    for (int64_t start = 0; start < kMixedRows * columns; start += 2 * apart) {
      for (int64_t i = start; i < start + apart; ++i) {
        const double difference = rows[i] - rows[i + apart];
        rows[i] += std::exchange(rows[i + apart], difference);
      }
    }
  }
}

}  // namespace

bool HadamardTransformed::applies_to(const Tensor& source) {
  return source.shape.size() > 1 && source.count() > 0 &&
         source.count() / source.shape.back() % kMixedRows == 0;
}

HadamardTransformed::HadamardTransformed(const Tensor& source)
    : values_(values_of(source)), tensor_{source.shape, source.description} {
  const int64_t columns = source.shape.back();
  for (int64_t first = 0; first < source.count(); first += kMixedRows * columns)
    mix_rows(values_.data() + first, columns);
  for (double& value : values_) value = round_via(value, source.pieces[0].dtype);
  tensor_.pieces.push_back({source.pieces[0].rank, Region::whole(source.shape), Dtype::kF64,
                            reinterpret_cast<const uint8_t*>(values_.data())});
  tensor_.survey(false);
}

bool StochasticRounding::admits(uint8_t code, float scaled) {
  const uint8_t nearest = encode_fp8(scaled, format_);
  const int own = code & 0x7F;
  const int near = nearest & 0x7F;
  if (own != 0 && ((code ^ nearest) & 0x80) != 0) return false;
  const double size = std::min(std::abs(scaled), largest_of(format_));
  const double near_size = decode_fp8(near, format_);
  if (std::isnan(scaled) || size == near_size) return own == near;
  const int far = size > near_size ? near + 1 : near - 1;
  if (own != near && own != far) return false;
  const double chance = (size - near_size) / (decode_fp8(far, format_) - near_size);
  farther_.add(own == far, chance);
  up_.add(own == std::max(near, far), far > near ? chance : 1 - chance);
  return true;
}

std::string StochasticRounding::bias() const {
  for (const auto& [tally, where] :
       {std::pair{&farther_, "to the farther code"}, std::pair{&up_, "away from zero"}}) {
    if (tally->is_plausible()) continue;
    return fmt::format(
        "the rounding is not stochastic, as the recipe asks\n{} values went {}, where fair draws "
        "give {:.0f} with a deviation of {:.1f}",
        tally->count, where, tally->expected, std::sqrt(tally->variance));
  }
  return "";
}

void StochasticRounding::Tally::add(bool happened, double chance) {
  count += happened ? 1 : 0;
  expected += chance;
  variance += chance * (1 - chance);
}

// By Bernstein's inequality, which holds for few events too.
bool StochasticRounding::Tally::is_plausible() const {
  constexpr double kLogOfOdds = 30;
  const double excess = std::abs(count - expected);
  return excess * excess <= 2 * kLogOfOdds * (variance + excess / 3);
}

}  // namespace fp8check
