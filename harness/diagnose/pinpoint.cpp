#include "harness/diagnose/pinpoint.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "harness/checks/traits.h"
#include "harness/diagnose/experiment.h"
#include "harness/diagnose/prove.h"
#include "harness/diagnose/settle.h"
#include "harness/diagnose/trace_failure.h"
#include "harness/report/blame.h"
#include "harness/report/blame/symptom.h"
#include "harness/report/findings.h"
#include "harness/report/reports.h"

namespace fp8check {
namespace {

constexpr int kStepsOfOneRerun = 8;
constexpr int kMostReruns = 4;
constexpr size_t kMostGroupsPinpointed = 8;
constexpr size_t kMostGroupsTraced = 4;

// A trainer that records no tensors would show nothing new.
bool records_tensors(const CaseResult& result) {
  const auto saw_tensors = [](const CheckResult& check) {
    return traits_of(check.check).needs_tensors && check.status != Status::kNotApplicable;
  };
  const std::vector<CheckResult>& checks = result.verdict.checks;
  return result.verdict.evidence.contains("divergence") ||
         std::any_of(checks.begin(), checks.end(), saw_tensors);
}

bool can_be_pinpointed(const CaseResult& result) {
  const Failure failure = leading_failure(result);
  return finds_numbers(failure) && failure.step && records_tensors(result);
}

// Takes over what the rerun found at an earlier step, or in a tensor.
void adopt(CaseResult& result, const CaseResult& rerun, const std::string& capture) {
  const Symptom first_seen = symptom_of(result);
  for (const CheckResult* found : failed_checks(rerun)) {
    for (CheckResult& check : result.verdict.checks) {
      if (check.check == found->check) check = *found;
    }
  }
  result.verdict.evidence.erase("bytes");
  result.verdict.evidence.update(rerun.verdict.evidence);
  remember_symptom(first_seen, result);
  result.verdict.evidence["capture"] = capture;
  result.reproduce = rerun.reproduce;
}

bool pinpoint(CaseResult& result, const Case& subject, const RunOptions& options, const Host& host,
              Progress& progress) {
  const std::vector<int> usual = plan_cases({subject}, options, host).cases.at(0).own.spec.capture;
  std::set<int> captured(usual.begin(), usual.end());
  int reruns = 0;
  for (; reruns < kMostReruns && can_be_pinpointed(result); ++reruns) {
    const std::vector<int> steps =
        steps_to_capture(captured, leading_failure(result).step.value_or(0));
    if (steps.empty()) break;
    captured.insert(steps.begin(), steps.end());
    const std::string capture = fmt::format("{}", fmt::join(steps, "+"));
    progress.notice(
        fmt::format("Looking for the first divergence of {} at steps {}", result.id, capture));
    const Case closer =
        subject.with({{"capture", subject.file->read_setting("capture", capture, {})}});
    const CaseResult rerun = run_experiment({closer}, options, host).at(0);
    const Recurrence recurrence = recurrence_of(result, rerun);
    if (recurrence == Recurrence::kFree || recurrence == Recurrence::kElsewhere) {
      result.verdict.notes.emplace_back(
          "did not fail like this when run again with more steps captured");
      return true;
    }
    if (recurrence == Recurrence::kUnknown || !can_be_pinpointed(rerun) ||
        leading_failure(rerun).step > leading_failure(result).step) {
      break;
    }
    adopt(result, rerun, capture);
  }
  return reruns > 0;
}

}  // namespace

std::vector<int> steps_to_capture(const std::set<int>& captured, int failing) {
  const auto above = captured.lower_bound(failing);
  const int clean = above == captured.begin() ? 0 : *std::prev(above);
  const int gap = failing - clean;
  if (gap <= 0 || (gap == 1 && captured.contains(failing))) return {};
  const int count = std::min(gap, kStepsOfOneRerun);
  std::vector<int> steps;
  for (int64_t i = 1; i <= count; ++i) steps.push_back(clean + static_cast<int>(i * gap / count));
  return steps;
}

void pinpoint_failures(Results& results, const std::vector<Case>& cases, size_t shrink_budget,
                       const RunOptions& options, const Host& host, Progress& progress) {
  if (!results.complete) return;
  bool changed = false;
  size_t traced = 0;
  try {
    changed = prove_causes(results, cases, shrink_budget, options, host, progress);
    changed = settle_conditions(results, cases, options, host, progress) || changed;
    std::vector<Group> groups = blame(results);
    groups.resize(std::min(groups.size(), kMostGroupsPinpointed));
    for (const Group& group : groups) {
      CaseResult& example = results.cases[group.example];
      const Case* subject = case_of(example, cases);
      if (subject == nullptr) continue;
      if (can_be_pinpointed(example))
        changed = pinpoint(example, *subject, options, host, progress) || changed;
      if (traced < kMostGroupsTraced && records_tensors(example)) {
        ++traced;
        changed = trace_failure(example, *subject, options, host, progress) || changed;
      }
    }
  } catch (const Interrupted&) {
    changed = true;
  }
  if (!changed) return;
  write_results(results, options.out);
  write_report_files(results, options.out);
}

}  // namespace fp8check
