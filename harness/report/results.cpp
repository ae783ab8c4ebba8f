#include "harness/report/results.h"

#include <algorithm>
#include <array>

#include "harness/report/compared.h"

namespace fp8check {
namespace {

// In the order of the enums.
constexpr std::array<std::string_view, 6> kOutcomeNames = {"pass",  "fail",  "unsupported",
                                                           "xfail", "xpass", "not-run"};
constexpr std::array<std::string_view, 3> kStatusNames = {"pass", "fail", "n/a"};

template <typename Enum, typename Names>
std::optional<Enum> enum_named(const Names& names, std::string_view name) {
  const auto found = std::find(names.begin(), names.end(), name);
  if (found == names.end()) return std::nullopt;
  return static_cast<Enum>(found - names.begin());
}

}  // namespace

std::string_view outcome_name(Outcome outcome) {
  return kOutcomeNames.at(static_cast<size_t>(outcome));
}

std::string_view status_name(Status status) {
  return kStatusNames.at(static_cast<size_t>(status));
}

std::optional<Outcome> outcome_named(std::string_view name) {
  return enum_named<Outcome>(kOutcomeNames, name);
}

std::optional<Status> status_named(std::string_view name) {
  return enum_named<Status>(kStatusNames, name);
}

size_t Results::count(Outcome outcome) const {
  return std::count_if(cases.begin(), cases.end(),
                       [&](const CaseResult& result) { return result.outcome == outcome; });
}

bool fails_run(Outcome outcome, bool strict) {
  if (outcome == Outcome::kUnsupported) return strict;
  return outcome != Outcome::kPass && outcome != Outcome::kXfail;
}

ExitCode exit_code(const Results& results) {
  if (results.interrupted) return kExitInterrupted;
  const bool failed = std::any_of(
      results.cases.begin(), results.cases.end(),
      [&](const CaseResult& result) { return fails_run(result.outcome, results.strict); });
  if (failed || !results.complete || !results.missing.empty()) return kExitFailed;
  const bool passed = results.count(Outcome::kPass) > 0 && files_not_compared(results).empty();
  return passed ? kExitPassed : kExitNothingRan;
}

}  // namespace fp8check
