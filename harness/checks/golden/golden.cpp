// `golden`: losses and quantized weights agree with the stored golden.
#include <fmt/format.h>

#include "harness/cases/case_file.h"
#include "harness/checks/compare/comparison.h"
#include "harness/checks/compare/curves.h"
#include "harness/checks/compare/reference_runs.h"
#include "harness/checks/golden/golden_file.h"

namespace fp8check {
namespace {

std::string record_command(const RunSpec& spec, const Path& folder) {
  Strings words{spec.harness_command, "golden", "record",
                spec.file ? display_path(spec.file->path) : spec.id};
  if (spec.file && display_path(spec.file->golden_folder()) != display_path(folder)) {
    words.insert(words.end(), {"--golden", display_path(folder)});
  }
  return shell_line(words);
}

// The limits, and the answer if they hold.
std::pair<Limits, CheckSummary> terms_of(const Golden& golden, const CheckInput& input) {
  const Tolerances& tolerances = input.spec.tolerance;
  const Strings changes =
      golden.exact ? Strings()
                   : changed_fields(golden.fingerprint, fingerprint_of(input.spec, input.outcome,
                                                                       input.record.environment));
  // A log names no versions, so its fingerprint does not promise the same bits.
  const bool by_tolerance =
      !tolerances.repeatable || (input.record.from_reader && !tolerances.stated.empty());
  if (!golden.exact && changes.empty() && !by_tolerance) {
    return {Limits::bitwise(tolerances), {.basis = "bitwise"}};
  }
  const Limits limits =
      limits_across_runs(golden.band ? &*golden.band : input.references.band, input);
  if (changes.empty()) return {limits, {.basis = limits.basis(), .note = limits.description()}};
  const std::string origin =
      golden.fingerprint.empty() ? "it has no fingerprint" : join(changes, ", ");
  return {limits,
          {.basis = "band only", .note = fmt::format("{}; {}", origin, limits.description())}};
}

}  // namespace

CheckSummary check_golden(const CheckInput& input) {
  const RunSpec& spec = input.spec;
  if (!spec.golden_folder) return CheckSummary::not_implied("the case file says `golden: off`");
  const FinishedRun* baseline = input.references.baseline;
  const bool borrowed = spec.exact && baseline != nullptr;
  const Golden wanted = Golden::for_spec(borrowed ? baseline->spec : spec);
  const Path path =
      *spec.golden_folder / wanted.path(platform_of(spec.device, input.outcome.hardware));
  if (!std::filesystem::exists(path)) {
    input.findings.add(
        {.message = fmt::format("there is no golden; record one with: {}\nit would be {}",
                                record_command(spec, *spec.golden_folder), display_path(path)),
         .signature = "no golden"});
    return {};
  }
  const Golden golden = read_golden(path);
  if (golden.key != wanted.key || golden.exact != wanted.exact) {
    throw InputError(
        {display_path(path)}, "this golden was recorded for another config",
        "restore it, or remove it and run: " + record_command(spec, *spec.golden_folder));
  }
  const auto [limits, answer] = terms_of(golden, input);
  Comparison comparison("golden", limits, input.findings);
  const RunSummary run = summarize(input.record, golden.run.captured_steps());
  comparison.metrics(run.metrics, golden.run.metrics, Unmatched::kOursPass);
  // A baseline key may decide when the run evaluates.
  comparison.evaluations(run.evaluations, golden.run.evaluations,
                         borrowed ? Unmatched::kAllPass : Unmatched::kOursPass);
  comparison.summaries(run.tensors, golden.run.tensors);
  comparison.conclude(input.verdict.evidence);
  draw_beside("golden", golden.run.metrics, limits, input.verdict.evidence);
  return answer;
}

}  // namespace fp8check
