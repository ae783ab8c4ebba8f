#include "harness/checks/coverage.h"

#include <fmt/format.h>

#include "harness/base/text.h"

namespace fp8check {

std::string steps_text(const std::set<int>& steps) {
  constexpr size_t kMostRanges = 5;
  if (steps.empty()) return "no step";
  Strings ranges;
  for (auto step = steps.begin(); step != steps.end(); ++step) {
    const int first = *step;
    while (steps.contains(*step + 1)) ++step;
    ranges.push_back(first == *step ? std::to_string(first) : fmt::format("{}-{}", first, *step));
  }
  if (ranges.size() > kMostRanges) {
    return fmt::format("{} from {} to {}", counted(std::ssize(steps), "step"), *steps.begin(),
                       *steps.rbegin());
  }
  return (steps.size() == 1 ? "step " : "steps ") + join(ranges, ", ");
}

std::string names_text(const std::set<std::string>& names) {
  if (names.size() <= 2) return join({names.begin(), names.end()}, " and ");
  return fmt::format("{} and {} more", *names.begin(), with_commas(std::ssize(names) - 1));
}

}  // namespace fp8check
