// `baseline`: the run agrees with the same case with its baseline keys reset.
#include "harness/checks/compare/comparison.h"
#include "harness/checks/compare/curves.h"
#include "harness/checks/compare/reference_runs.h"

namespace fp8check {

CheckSummary check_baseline(const CheckInput& input) {
  const FinishedRun* baseline = input.references.baseline;
  if (baseline == nullptr) return CheckSummary::not_implied("the case is its own baseline");
  if (const auto blocked = blocked_by(*baseline, "baseline", input)) return *blocked;
  const FinishedRun* evaluator = input.references.evaluator;
  if (const auto blocked = evaluator ? blocked_by(*evaluator, "baseline", input) : std::nullopt)
    return *blocked;
  const Limits limits = limits_across_runs(input.references.band, input);
  Comparison comparison("baseline", limits, input.findings);
  comparison.records(input.record, *baseline->record);
  if (evaluator != nullptr) {
    comparison.evaluations(input.record.evaluations, evaluator->record->evaluations,
                           Unmatched::kFails);
  }
  comparison.conclude(input.verdict.evidence);
  draw_beside("baseline", baseline->record->metrics, limits, input.verdict.evidence);
  return {.basis = limits.basis(), .note = limits.description()};
}

}  // namespace fp8check
