#include "harness/import/logged_means.h"

#include <algorithm>
#include <cmath>
#include <vector>

namespace fp8check {
namespace {

// Absent unless every step is there. Megatron sums in fp32.
std::optional<Reading> mean_over(const Readings& readings, int first, int last) {
  double sum = 0;
  double resolution = 0;
  int count = 0;
  for (auto at = readings.lower_bound(first); at != readings.upper_bound(last); ++at, ++count) {
    sum += at->second.value;
    resolution = std::max(resolution, at->second.resolution);
  }
  if (count < 2 || count != last - first + 1) return std::nullopt;
  return Reading{sum / count, resolution + std::abs(sum) * 0x1p-24};
}

// The steps at which the mean in this line may begin.
std::vector<int> possible_starts(const Readings& log, Readings::const_iterator line) {
  if (line == log.begin()) {
    if (log.size() == 1) return {};
    return {line->first + 1 - (std::next(line)->first - line->first)};
  }
  const auto previous = std::prev(line);
  if (previous != log.begin()) return {previous->first + 1};
  return {previous->first + 1, previous->first};
}

}  // namespace

int match_logged_means(const Readings& log, Readings& other) {
  const Readings own = other;
  int changed = 0;
  for (auto line = log.begin(); line != log.end(); ++line) {
    const auto& [step, printed] = *line;
    if (!own.contains(step)) continue;
    Reading& nearest = other.at(step);
    for (const int first : possible_starts(log, line)) {
      const std::optional<Reading> mean = mean_over(own, first, step);
      if (mean && std::abs(mean->value - printed.value) < std::abs(nearest.value - printed.value)) {
        nearest = *mean;
      }
    }
    changed += same_number(nearest.value, own.at(step).value) ? 0 : 1;
  }
  return changed;
}

}  // namespace fp8check
