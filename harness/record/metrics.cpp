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

void share_finest_resolution(Readings& readings) {
  double finest = 1;
  bool is_fp32 = true;
  for (const auto& [step, reading] : readings) {
    if (!std::isfinite(reading.value)) continue;
    finest = std::min(finest, reading.resolution);
    is_fp32 = is_fp32 && static_cast<float>(reading.value) == reading.value;
  }
  for (auto& [step, reading] : readings) {
    const bool rounded = is_fp32 && std::isnormal(reading.value);
    reading.resolution =
        std::max(finest, rounded ? std::ldexp(1.0, std::ilogb(reading.value) - 24) : 0);
  }
}

bool counts_from_zero(const Readings& readings, int last_step) {
  if (readings.empty() || readings.rbegin()->first == last_step) return false;
  const int interval = readings.begin()->first + 1;
  constexpr int kShortestTellingInterval = 3;  // 1, 3, 5 may well count from 1
  if (interval < kShortestTellingInterval || readings.size() < 2) return interval == 1;
  return std::ranges::all_of(readings,
                             [&](const auto& entry) { return (entry.first + 1) % interval == 0; });
}

}  // namespace fp8check
