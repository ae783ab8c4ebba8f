// `twin`: the run equals, bit for bit, the same case with its twin keys reset. Steps that a later
// phase repeats have their twin in the earlier one.
#include "harness/checks/comparison.h"
#include "harness/checks/relatives.h"

namespace fp8check {
namespace {

// Absent where no step is repeated.
std::optional<Answer> compare_phases(const Inquiry& inquiry) {
  const std::vector<PhaseRecord>& phases = inquiry.record.phases;
  std::optional<Answer> answer;
  for (size_t index = 1; index < phases.size(); ++index) {
    const std::set<int>& earlier = phases[index - 1].steps;
    const auto repeated = [&](int step) { return earlier.contains(step); };
    if (std::none_of(phases[index].steps.begin(), phases[index].steps.end(), repeated)) continue;
    // The phases may differ in layout.
    const Limits limits = limits_across_runs(inquiry.relatives.band, inquiry);
    Comparison comparison("earlier phase", limits, inquiry.findings);
    comparison.metrics(phases[index].metrics, phases[index - 1].metrics, Unmatched::kAllPass);
    comparison.conclude(inquiry.verdict.evidence);
    answer = {.basis = limits.basis(), .note = "repeated steps against the earlier phase"};
  }
  return answer;
}

}  // namespace

Answer check_twin(const Inquiry& inquiry) {
  const std::optional<Answer> repeated = compare_phases(inquiry);
  const Trial* twin = inquiry.relatives.twin;
  if (twin == nullptr) return repeated.value_or(Answer::not_implied("the case is its own twin"));
  if (const auto blocked = blocked_by(*twin, "twin", inquiry)) return *blocked;
  const Limits limits = Limits::bitwise({inquiry.spec.tolerance, inquiry.spec.manifest});
  Comparison comparison("twin", limits, inquiry.findings);
  comparison.records(inquiry.record, *twin->record);
  comparison.conclude(inquiry.verdict.evidence);
  return {.basis = "bitwise",
          .note = inquiry.record.from_reader ? "to the digits that were logged" : ""};
}

}  // namespace fp8check
