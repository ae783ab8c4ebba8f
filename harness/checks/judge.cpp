#include "harness/checks/judge.h"

#include <fmt/format.h>

#include "harness/checks/check.h"
#include "harness/checks/compare/curves.h"
#include "harness/checks/compare/limits.h"
#include "harness/record/reader.h"

namespace fp8check {
namespace {

// A run that only turned non-finite is still checked: that may show the cause.
bool left_whole_output(const Verdict& verdict) {
  if (verdict.checks.empty()) return true;
  const std::vector<Failure>& failures = verdict.checks.front().failures;
  return std::all_of(failures.begin(), failures.end(),
                     [](const Failure& failure) { return !failure.role.empty(); });
}

CheckResult run_check(const CheckRow& check, const FinishedRun& finished,
                      const ReferenceRuns& references, Verdict& verdict) {
  Findings findings(check.name, *finished.record);
  CheckSummary answer = CheckSummary::not_implied("the run did not complete");
  try {
    if (left_whole_output(verdict)) {
      answer = check.run(
          {finished.spec, finished.outcome, *finished.record, references, findings, verdict});
    }
  } catch (const InputError& error) {
    answer = {};
    findings.add({.message = error.what()});
  }
  if (answer.kind == CheckSummary::Kind::kNoEvidence &&
      finished.spec.required_checks.contains(check.name)) {
    findings.add({.message = fmt::format("the manifest requires this check, but {}", answer.note)});
  }
  if (!findings.picture().is_null() && !verdict.evidence.contains("bytes")) {
    verdict.evidence["bytes"] = findings.picture();
  }
  const Status status = !findings.empty()                           ? Status::kFail
                        : answer.kind == CheckSummary::Kind::kHolds ? Status::kPass
                                                                    : Status::kNotApplicable;
  for (std::string& item : answer.not_compared) item = printable(item);
  return {check.name,          status,
          answer.basis,        printable(answer.note),
          findings.failures(), printable(answer.compared),
          answer.not_compared};
}

}  // namespace

void validate_expectations(const RunSpec& spec) {
  Problems problems;
  problems.attempt([&] { std::ignore = Reader(spec.metrics, spec.manifest); });
  const Strings known = check_names();
  for (const std::string& name : spec.required_checks) {
    if (!is_in(name, known)) {
      problems.add(spec.checks_at, fmt::format("there is no check `{}`", name),
                   suggest(name, known));
    }
  }
  problems.throw_if_any();
}

bool needs_noise_band(const RunSpec& spec) {
  return !spec.exact && !spec.tolerance.covers_all() &&
         Reader(spec.metrics, spec.manifest).reads_record();
}

FinishedRun examine(RunSpec spec, RunOutcome outcome) {
  const Reader reader(spec.metrics, spec.manifest);
  const auto record = std::make_shared<const Record>(reader.read(outcome.phases));
  FinishedRun finished{std::move(spec), std::move(outcome), record};
  Verdict& verdict = finished.own;
  verdict.notes = record->notes;
  verdict.environment = record->environment;
  for (const CheckRow& check : check_table()) {
    if (check.traits.reference == Reference::kItself)
      verdict.checks.push_back(run_check(check, finished, {}, verdict));
  }
  return finished;
}

Verdict judge(const FinishedRun& finished, const ReferenceRuns& references) {
  Verdict verdict = finished.own;
  draw_curves(finished.record->metrics, verdict.evidence);
  for (const CheckRow& check : check_table()) {
    if (check.traits.compares())
      verdict.checks.push_back(run_check(check, finished, references, verdict));
  }
  return verdict;
}

}  // namespace fp8check
