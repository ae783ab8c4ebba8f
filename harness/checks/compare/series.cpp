#include "harness/checks/compare/series.h"

#include <algorithm>
#include <cmath>

namespace fp8check {
namespace {

// Equal values that were printed alike have equal digits; otherwise each may be off by its
// rounding.
double rounding_allowance(const Reading& a, const Reading& b, double tolerated) {
  const bool alike = a.resolution == b.resolution && tolerated < a.resolution;
  return (alike ? a.resolution : a.resolution + b.resolution) * (1 + 1e-6);
}

}  // namespace

double relative_difference(double ours, double theirs) {
  return ours == theirs ? 0 : std::abs(ours - theirs) / std::abs(theirs != 0 ? theirs : ours);
}

double largest_reading(const Readings& readings) {
  double largest = 0;
  for (const auto& [step, reading] : readings) {
    if (std::isfinite(reading.value)) largest = std::max(largest, std::abs(reading.value));
  }
  return largest;
}

SeriesDifference series_difference(const Readings& ours, const Readings& theirs,
                                   const Limit& limit) {
  SeriesDifference found;
  const double floor = limit.absolute + limit.of_largest * largest_reading(theirs);
  for (const auto& [step, other] : theirs) {
    const auto own = ours.find(step);
    if (own == ours.end()) continue;
    ++found.shared;
    const double relative = relative_difference(own->second.value, other.value);
    if (!std::isnan(found.largest) && !(relative <= found.largest)) {
      found.largest = relative;
      found.largest_step = step;
    }
    const double difference = std::abs(own->second.value - other.value);
    const double tolerated = floor + limit.of_value * std::abs(other.value);
    const double allowed = tolerated + rounding_allowance(own->second, other, tolerated);
    if ((std::isfinite(difference) && difference <= allowed) || found.beyond++ > 0) continue;
    found.first_step = step;
    found.allowed_at_first = other.value != 0 ? allowed / std::abs(other.value) : 0;
  }
  return found;
}

}  // namespace fp8check
