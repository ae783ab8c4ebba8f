// `baseline`: the run agrees with the same case with its baseline keys reset.
#include <fmt/format.h>

#include <algorithm>

#include "harness/checks/compare/comparison.h"
#include "harness/checks/compare/curves.h"
#include "harness/checks/compare/reference_runs.h"
#include "harness/checks/quantization/recipe.h"

namespace fp8check {
namespace {

// Whether one amax is taken over all the tokens of a microbatch. The weights' scales tell the
// recipe: one for the tensor, or one for each row or column.
bool scales_span_a_microbatch(const Record& record, const RunSpec& spec) {
  Recipe recipe(spec.recipe);
  return std::any_of(record.tensors.begin(), record.tensors.end(), [&](const auto& entry) {
    const auto& [key, tensor] = entry;
    if (key.role != Role::kFp8 || tensor.pieces.empty() || tensor.shape.empty()) return false;
    // A history that is updated once a step has the amax of the global batch.
    if (recipe.of(key.name).is(Scaling::Kind::kDelayed) && record.quantizers.contains(key.name)) {
      return std::ranges::any_of(
          record.quantizers.at(key.name),
          [](const QuantizerEntry& quantizer) { return quantizer.turn > 0; });
    }
    const Piece& piece = tensor.pieces[0];
    const TileGrid whole(piece.place.size, {0, 0});
    const TileGrid by_row(piece.place.size, {1, 0});
    return piece.tiles == whole || piece.tiles == by_row;
  });
}

// The runs part from equal weights, where the first activation or gradient is cast.
void explain_microbatch_size(const FinishedRun& baseline, const CheckInput& input) {
  constexpr const char* kWhy =
      "each microbatch has its own amax, so its size changes the FP8 bytes of activations and "
      "gradients\nkeep the microbatch's size in the baseline (with more data-parallel ranks, take "
      "fewer microbatches), or use scales for tiles";
  const Findings& findings = input.findings;
  if (!input.spec.exact || findings.empty()) return;
  const FlowPlace& first = findings.first_place();
  if (first.step != 1 || first.stage < Stage::kForward || first.stage > Stage::kMetrics ||
      !(scales_span_a_microbatch(input.record, input.spec) ||
        scales_span_a_microbatch(*baseline.record, baseline.spec))) {
    return;
  }
  const std::optional<int> ours = input.record.microbatch_count(1);
  const std::optional<int> theirs = baseline.record->microbatch_count(1);
  if (!ours || !theirs) {
    input.findings.explain_first(
        fmt::format("if the two differ in the size of a microbatch, this is by design: {}", kWhy));
  } else if (*ours != *theirs) {
    input.findings.explain_first(
        fmt::format("the two differ by design: the global batch is cut in {} here, and in {} in "
                    "the baseline\n{}",
                    *ours, *theirs, kWhy));
  }
}

Record with_first_tensors_of(const Record& other, Record record) {
  for (const auto& [key, tensor] : other.tensors) {
    if (key.step <= record.first_update() && key.role != Role::kUpdated)
      record.tensors[key] = tensor;
  }
  return record;
}

}  // namespace

CheckSummary check_baseline(const CheckInput& input) {
  const FinishedRun* baseline = input.references.baseline;
  if (baseline == nullptr) return CheckSummary::not_implied("the case is its own baseline");
  if (const auto blocked = blocked_by(*baseline, "baseline", input)) return *blocked;
  const FinishedRun* evaluator = input.references.evaluator;
  if (const auto blocked = evaluator ? blocked_by(*evaluator, "baseline", input) : std::nullopt)
    return *blocked;
  const FinishedRun* routed = input.references.routed_baseline;
  if (const auto blocked = routed ? blocked_by(*routed, "baseline", input) : std::nullopt)
    return *blocked;
  std::optional<Closeness> closeness;
  if (needs_noise_band(input.spec)) closeness = closeness_of(input.spec, input.record, *baseline);
  std::optional<Record> spliced;
  if (closeness && routed != nullptr && closeness->kind == Closeness::Kind::kOtherOperands) {
    closeness->took_routes = true;
    spliced = with_first_tensors_of(*routed->record, *baseline->record);
  }
  const Limits limits = limits_across_runs(input.references.band, input, closeness);
  Comparison comparison("baseline", limits, input.findings);
  comparison.take_redraws(input.references.redraws);
  comparison.records(input.record, spliced ? *spliced : *baseline->record);
  if (evaluator != nullptr) {
    comparison.evaluations(input.record.evaluations, evaluator->record->evaluations,
                           Unmatched::kFails);
  }
  CheckSummary summary = comparison.conclude(input.verdict.evidence);
  input.verdict.wants_noise |= comparison.wants_noise();
  input.verdict.wants_redraws = comparison.wants_redraws();
  explain_microbatch_size(*baseline, input);
  draw_beside("baseline", baseline->record->metrics, limits, input.verdict.evidence);
  return summary;
}

}  // namespace fp8check
