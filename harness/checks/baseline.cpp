// `baseline`: the run agrees with the same case with its baseline keys reset.
#include "harness/checks/comparison.h"
#include "harness/checks/curves.h"
#include "harness/checks/relatives.h"

namespace fp8check {

Answer check_baseline(const Inquiry& inquiry) {
  const Trial* baseline = inquiry.relatives.baseline;
  if (baseline == nullptr) return Answer::not_implied("the case is its own baseline");
  if (const auto blocked = blocked_by(*baseline, "baseline", inquiry)) return *blocked;
  const Trial* evaluator = inquiry.relatives.evaluator;
  if (const auto blocked = evaluator ? blocked_by(*evaluator, "baseline", inquiry) : std::nullopt)
    return *blocked;
  const Limits limits = limits_across_runs(inquiry.relatives.band, inquiry);
  Comparison comparison("baseline", limits, inquiry.findings);
  comparison.records(inquiry.record, *baseline->record);
  if (evaluator != nullptr) {
    comparison.evaluations(inquiry.record.evaluations, evaluator->record->evaluations,
                           Unmatched::kFails);
  }
  comparison.conclude(inquiry.verdict.evidence);
  draw_beside("baseline", baseline->record->metrics, limits, inquiry.verdict.evidence);
  return {.basis = limits.basis(), .note = limits.description()};
}

}  // namespace fp8check
