// `golden`: losses and quantized weights agree with the stored golden.
#include <fmt/format.h>

#include "harness/cases/case_file.h"
#include "harness/checks/comparison.h"
#include "harness/checks/curves.h"
#include "harness/checks/golden_file.h"
#include "harness/checks/relatives.h"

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
std::pair<Limits, Answer> terms_of(const Golden& golden, const Inquiry& inquiry) {
  const Tolerances tolerances(inquiry.spec.tolerance, inquiry.spec.manifest);
  const Strings changes =
      golden.exact
          ? Strings()
          : changed_fields(golden.fingerprint, fingerprint_of(inquiry.spec, inquiry.outcome,
                                                              inquiry.record.environment));
  // A log names no versions, so its fingerprint does not promise the same bits.
  const bool by_tolerance =
      !tolerances.repeatable || (inquiry.record.from_reader && !tolerances.stated.empty());
  if (!golden.exact && changes.empty() && !by_tolerance) {
    return {Limits::bitwise(tolerances), {.basis = "bitwise"}};
  }
  const Limits limits =
      limits_across_runs(golden.band ? &*golden.band : inquiry.relatives.band, inquiry);
  if (changes.empty()) return {limits, {.basis = limits.basis(), .note = limits.description()}};
  const std::string origin =
      golden.fingerprint.empty() ? "it has no fingerprint" : join(changes, ", ");
  return {limits,
          {.basis = "band only", .note = fmt::format("{}; {}", origin, limits.description())}};
}

}  // namespace

Answer check_golden(const Inquiry& inquiry) {
  const RunSpec& spec = inquiry.spec;
  if (!spec.golden_folder) return Answer::not_implied("the case file says `golden: off`");
  const Trial* baseline = inquiry.relatives.baseline;
  const bool borrowed = spec.exact && baseline != nullptr;
  const Golden wanted = Golden::for_spec(borrowed ? baseline->spec : spec);
  const Path path =
      *spec.golden_folder / wanted.path(platform_of(spec.device, inquiry.outcome.hardware));
  if (!std::filesystem::exists(path)) {
    inquiry.findings.add(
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
  const auto [limits, answer] = terms_of(golden, inquiry);
  Comparison comparison("golden", limits, inquiry.findings);
  const RunSummary run = summarize(inquiry.record, golden.run.captured_steps());
  comparison.metrics(run.metrics, golden.run.metrics, Unmatched::kOursPass);
  // A baseline key may decide when the run evaluates.
  comparison.evaluations(run.evaluations, golden.run.evaluations,
                         borrowed ? Unmatched::kAllPass : Unmatched::kOursPass);
  comparison.summaries(run.tensors, golden.run.tensors);
  comparison.conclude(inquiry.verdict.evidence);
  draw_beside("golden", golden.run.metrics, limits, inquiry.verdict.evidence);
  return answer;
}

}  // namespace fp8check
