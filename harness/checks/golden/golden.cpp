// `golden`: losses and quantized weights agree with the stored golden.
#include <fmt/format.h>

#include "harness/cases/case_file.h"
#include "harness/checks/compare/comparison.h"
#include "harness/checks/compare/curves.h"
#include "harness/checks/compare/reference_runs.h"
#include "harness/checks/golden/golden_file.h"

namespace fp8check {
namespace {

// The command line of `golden record` or `golden accept` for this case.
std::string golden_command(const char* action, const RunSpec& spec) {
  Strings words{spec.harness_command, "golden", action,
                spec.file ? display_path(spec.file->path) : spec.id};
  const std::string folder = display_path(*spec.golden_folder);
  if (spec.file && display_path(spec.file->golden_folder()) != folder) {
    words.insert(words.end(), {"--golden", folder});
  }
  return shell_line(words);
}

class GoldenComparison {
 public:
  GoldenComparison(const CheckInput& input, const Golden& golden, bool borrowed)
      : input_(input),
        golden_(golden),
        run_(summarize(input.record, golden.run.captured_steps())),
        borrowed_(borrowed) {}

  bool holds_within(const Limits& limits) const {
    Findings findings("", input_.record);
    Comparison comparison("golden", limits, findings);
    compare(comparison);
    return findings.empty();
  }

  CheckSummary judge(const Limits& limits) const {
    Comparison comparison("golden", limits, input_.findings);
    compare(comparison);
    CheckSummary summary = comparison.conclude(input_.verdict.evidence);
    draw_beside("golden", golden_.run.metrics, limits, input_.verdict.evidence);
    return summary;
  }

 private:
  void compare(Comparison& comparison) const {
    comparison.metrics(run_.metrics, golden_.run.metrics, Unmatched::kOursPass);
    // A baseline key may decide when the run evaluates.
    comparison.evaluations(run_.evaluations, golden_.run.evaluations,
                           borrowed_ ? Unmatched::kAllPass : Unmatched::kOursPass);
    comparison.summaries(run_.tensors, golden_.run.tensors);
  }

  const CheckInput& input_;
  const Golden& golden_;
  RunSummary run_;
  bool borrowed_;
};

CheckSummary report_stale(const CheckInput& input, const std::string& cause) {
  input.findings.add(
      {.message = fmt::format("the golden is stale: {}\nif the change is intended, run: {}", cause,
                              golden_command("accept", input.spec)),
       .signature = "stale golden"});
  return {};
}

// The version of the probe's seeded weights. A golden that names none has the first.
bool was_seeded_otherwise(const Golden& golden, const Record& record) {
  return record.environment.contains("seeding") &&
         value_text(record.environment["seeding"]) !=
             value_text(golden.environment.value("seeding", Json("1")));
}

CheckSummary judge_against(const Golden& golden, const GoldenComparison& comparison,
                           const CheckInput& input) {
  const Tolerances& tolerances = input.spec.tolerance;
  // A log names no versions, so its fingerprint does not promise the same bits.
  const bool promises_bits = !golden.exact && !golden.fingerprint.empty() &&
                             tolerances.repeatable &&
                             !(input.record.from_reader && !tolerances.stated.empty());
  const Json fingerprint = fingerprint_of(input.spec, input.outcome, input.record.environment);
  const Strings changes =
      golden.exact ? Strings() : changed_fields(golden.fingerprint, fingerprint);
  const Limits bitwise = Limits::bitwise(tolerances);
  const bool by_bits = promises_bits && (changes.empty() || comparison.holds_within(bitwise));
  const Limits limits =
      by_bits ? bitwise
              : limits_across_runs(golden.band ? &*golden.band : input.references.band, input);
  if (was_seeded_otherwise(golden, input.record) && !comparison.holds_within(limits)) {
    return report_stale(input,
                        "it was recorded from other seeded weights than the probe now makes");
  }
  CheckSummary summary = comparison.judge(limits);
  if (by_bits || changes.empty()) return summary;
  // A band would let a fault through that arrives with the new libraries, or hides behind them.
  const Strings versions =
      changed_fields(versions_in(golden.fingerprint), versions_in(fingerprint));
  if (promises_bits && !versions.empty() && input.findings.empty()) {
    return report_stale(input,
                        fmt::format("the run lies within its noise band, but has other bits ({})",
                                    join(versions, ", ")));
  }
  summary.basis = "band only";
  summary.note = fmt::format(
      "{}; {}", golden.fingerprint.empty() ? "it has no fingerprint" : join(changes, ", "),
      summary.note);
  return summary;
}

}  // namespace

CheckSummary check_golden(const CheckInput& input) {
  const RunSpec& spec = input.spec;
  if (!spec.golden_folder) return CheckSummary::not_implied("the case file says `golden: off`");
  const FinishedRun* baseline = input.references.baseline;
  const bool borrowed = spec.exact && baseline != nullptr;
  const Golden wanted = Golden::for_spec(borrowed ? baseline->spec : spec);
  const Path path = golden_place(*spec.golden_folder,
                                 wanted.path(platform_of(spec.device, input.outcome.hardware)));
  if (!std::filesystem::exists(path)) {
    input.findings.add(
        {.message = fmt::format("there is no golden; record one with: {}\nit would be {}",
                                golden_command("record", spec), display_path(path)),
         .signature = "no golden"});
    return {};
  }
  const Golden golden = read_golden(path);
  if (golden.key != wanted.key || golden.exact != wanted.exact) {
    throw InputError({display_path(path)}, "this golden was recorded for another config",
                     "restore it, or remove it and run: " + golden_command("record", spec));
  }
  return judge_against(golden, GoldenComparison(input, golden, borrowed), input);
}

}  // namespace fp8check
