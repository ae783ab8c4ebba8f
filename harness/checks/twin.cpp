// `twin`: the run equals, bit for bit, the same case with its twin keys reset. Steps that a later
// phase repeats have their twin in the earlier one.
#include "harness/checks/compare/comparison.h"
#include "harness/checks/compare/reference_runs.h"

namespace fp8check {
namespace {

// Absent where no step is repeated.
std::optional<CheckSummary> compare_phases(const CheckInput& input) {
  const std::vector<PhaseRecord>& phases = input.record.phases;
  std::optional<CheckSummary> answer;
  for (size_t index = 1; index < phases.size(); ++index) {
    const std::set<int>& earlier = phases[index - 1].steps;
    const auto repeated = [&](int step) { return earlier.contains(step); };
    if (std::none_of(phases[index].steps.begin(), phases[index].steps.end(), repeated)) continue;
    // The phases may differ in layout.
    const Limits limits = limits_across_runs(input.references.band, input);
    Comparison comparison("earlier phase", limits, input.findings);
    comparison.metrics(phases[index].metrics, phases[index - 1].metrics, Unmatched::kAllPass);
    comparison.conclude(input.verdict.evidence);
    answer = {.basis = limits.basis(), .note = "repeated steps against the earlier phase"};
  }
  return answer;
}

}  // namespace

CheckSummary check_twin(const CheckInput& input) {
  const std::optional<CheckSummary> repeated = compare_phases(input);
  const FinishedRun* twin = input.references.twin;
  if (twin == nullptr)
    return repeated.value_or(CheckSummary::not_implied("the case is its own twin"));
  if (const auto blocked = blocked_by(*twin, "twin", input)) return *blocked;
  const Limits limits = Limits::bitwise(input.spec.tolerance);
  Comparison comparison("twin", limits, input.findings);
  comparison.records(input.record, *twin->record);
  comparison.conclude(input.verdict.evidence);
  return {.basis = "bitwise",
          .note = input.record.from_reader ? "to the digits that were logged" : ""};
}

}  // namespace fp8check
