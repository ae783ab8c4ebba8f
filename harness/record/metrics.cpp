#include "harness/record/metrics.h"

#include <algorithm>
#include <cmath>

#include "harness/base/text.h"

namespace fp8check {

void overlay(const Metrics& later, Metrics& earlier) {
  for (const auto& [name, readings] : later) {
    for (const auto& [step, reading] : readings) earlier[name][step] = reading;
  }
}

std::optional<Reading> parse_reading(std::string_view text) {
  text = trim(text);
  const std::optional<double> value = parse_real(text);
  if (!value) return std::nullopt;
  if (!std::isfinite(*value)) return Reading{*value};
  const size_t mark = std::min(text.find_first_of("eE"), text.size());
  const size_t point = text.find('.');
  const double decimals = point < mark ? static_cast<double>(mark - point - 1) : 0;
  const double exponent = mark < text.size() ? parse_real(text.substr(mark + 1)).value_or(0) : 0;
  // Where zeros at the end were left out ("2.5", "1e-05"), the digits do not show the precision.
  constexpr double kFewestDecimals = 3;
  return Reading{*value, 0.5 * std::pow(10.0, exponent - std::max(decimals, kFewestDecimals))};
}

}  // namespace fp8check
