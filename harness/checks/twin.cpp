// `twin`: the run equals, bit for bit, the same case with its twin keys reset. Steps that a later
// phase repeats have their twin in the earlier one.
#include "harness/checks/compare/comparison.h"
#include "harness/checks/compare/reference_runs.h"

namespace fp8check {
namespace {

// Of one phase, at these steps.
Metrics metrics_at(const std::set<int>& steps, const PhaseRecord& phase) {
  Metrics metrics = without_overflows(phase.metrics, phase.skipped);
  for (auto& [name, readings] : metrics) {
    std::erase_if(readings, [&](const auto& reading) { return !steps.contains(reading.first); });
  }
  return metrics;
}

// Absent where no step is repeated.
std::optional<CheckSummary> compare_phases(const CheckInput& input) {
  const std::vector<PhaseRecord>& phases = input.record.phases;
  std::optional<Limits> limits;
  std::optional<Comparison> comparison;
  for (auto later = phases.begin(); later != phases.end(); ++later) {
    for (auto earlier = phases.begin(); earlier != later; ++earlier) {
      std::set<int> repeated;
      std::ranges::set_intersection(earlier->steps, later->steps,
                                    std::inserter(repeated, repeated.end()));
      if (repeated.empty()) continue;
      // The phases may differ in layout.
      if (!limits) {
        std::optional<Closeness> closeness;
        if (needs_noise_band(input.spec)) closeness = closeness_of(input.record);
        limits = limits_across_runs(input.references.band, input, closeness);
      }
      if (!comparison) comparison.emplace("earlier phase", *limits, input.findings);
      comparison->metrics(metrics_at(repeated, *later), metrics_at(repeated, *earlier),
                          Unmatched::kAllPass);
    }
  }
  if (!comparison) return std::nullopt;
  CheckSummary summary = comparison->conclude(input.verdict.evidence);
  input.verdict.wants_noise |= comparison->wants_noise();
  summary.note = "repeated steps against the earlier phase";
  if (!input.record.tensors.empty()) {
    summary.not_compared.emplace_back(
        "the tensors of repeated steps: only the later phase's are kept");
  }
  return summary;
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
  CheckSummary summary = comparison.conclude(input.verdict.evidence);
  summary.note = input.record.from_reader ? "to the digits that were logged" : "";
  if (repeated) summary.compared += "; against the earlier phase, " + repeated->compared;
  return summary;
}

}  // namespace fp8check
