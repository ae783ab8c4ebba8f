#include "harness/checks/update/clipping.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "harness/checks/update/update.h"

namespace fp8check {
namespace {

// From the largest sampled gradient, which loses the least to rounding.
std::optional<double> shown_factor(const RankUpdate& line) {
  double largest = 0;
  std::optional<double> factor;
  for (int64_t row = 0; row < line.sample_count(); ++row) {
    const double grad = line.value(row, "grad").value_or(NAN);
    const double applied = line.value(row, "applied").value_or(NAN);
    if (!(std::abs(grad) > largest) || !std::isfinite(applied / grad)) continue;
    largest = std::abs(grad);
    factor = applied / grad;
  }
  return factor;
}

}  // namespace

Clipping::Clipping(const RankUpdate& line, std::optional<double> norm, double rounding) {
  if (!line.clip) {
    factor_ = 1;
    fault_ = "of the gradient changed before the optimizer applied them, though nothing clips";
    return;
  }
  const std::optional<double> shown = shown_factor(line);
  if (!norm) {
    if (shown) factor_ = std::clamp(*shown, 0.0, 1.0);
    fault_ = "of the gradient were not clipped by one factor of at most 1";
    return;
  }
  // Not every trainer guards the division.
  const double least = std::min(1.0, *line.clip / (*norm + kClipGuard));
  const double most = std::min(1.0, *line.clip / *norm);
  const bool fits = shown && *shown >= least * (1 - rounding) && *shown <= most * (1 + rounding);
  factor_ = fits ? *shown : least;
  fault_ =
      fmt::format("of the gradient were not clipped from the norm {:.7g} to {}", *norm, *line.clip);
}

bool Clipping::may_give(double applied, double grad, double of_grad) const {
  // An fp16 gradient's subnormals have this spacing, and an fp32 one's may be flushed.
  const double smallest = of_grad > 1e-3 ? 0x1p-24 : 0x1p-125;
  const double expected = grad * expected_factor();
  return std::abs(applied - expected) <= of_grad * std::abs(expected) + smallest;
}

}  // namespace fp8check
