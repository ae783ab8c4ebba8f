#include "harness/report/findings.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "harness/checks/traits.h"
#include "harness/report/first_operator.h"

namespace fp8check {

bool lacks_other_run(const CheckResult& check, const Verdict& verdict) {
  return traits_of(check.check).compares() && !verdict.blocked_by.empty() &&
         !first_failure(check).step;
}

bool is_against_golden(const Failure& failure) {
  return traits_of(failure.check).reference == Reference::kGolden;
}

Failure first_failure(const CheckResult& check) {
  Failure failure = check.failures.empty() ? Failure{.message = check.note} : check.failures[0];
  failure.check = check.check;
  return failure;
}

std::vector<const CheckResult*> failed_checks(const CaseResult& result) {
  std::vector<const CheckResult*> failed;
  for (const CheckResult& check : result.verdict.checks) {
    if (check.status == Status::kFail) failed.push_back(&check);
  }
  const auto order = [&](const CheckResult* check) {
    constexpr int kLast = std::numeric_limits<int>::max();
    const CheckTraits traits = traits_of(check->check);
    // After an abort at exit the output is whole, and what another check finds in it is the cause.
    if (traits.judges_ending) return first_failure(*check).outside == "exit" ? kLast - 1 : -1;
    if (lacks_other_run(*check, result.verdict)) return kLast;
    // A golden knows only that something changed; any other check says more.
    if (traits.reference == Reference::kGolden) return kLast - 2;
    return check->failures.empty() ? 0 : check->failures[0].step.value_or(0);
  };
  std::stable_sort(failed.begin(), failed.end(),
                   [&](const CheckResult* a, const CheckResult* b) { return order(a) < order(b); });
  return failed;
}

Failure leading_failure(const CaseResult& result) {
  const std::vector<const CheckResult*> failed = failed_checks(result);
  return failed.empty() ? Failure{.message = result.reason} : first_failure(*failed[0]);
}

bool is_blocked(const CaseResult& result) {
  if (result.outcome != Outcome::kFail || result.verdict.blocked_by.empty()) return false;
  const std::vector<const CheckResult*> failed = failed_checks(result);
  return failed.empty() || lacks_other_run(*failed[0], result.verdict);
}

bool is_blamed(const CaseResult& result) {
  return result.outcome == Outcome::kFail && !is_blocked(result);
}

bool has_passed(const CaseResult& result) {
  return result.outcome == Outcome::kPass || result.outcome == Outcome::kXpass;
}

bool lacks_golden(const Failure& failure) {
  return is_against_golden(failure) && !failure.step && failure.tensor.empty();
}

std::string place_of(const Failure& failure) {
  Strings parts;
  if (failure.step) parts.push_back(fmt::format("step {}", *failure.step));
  if (!failure.tensor.empty()) {
    // A check of the run itself says in its message that it is about FP8 bytes.
    const bool plain =
        failure.role.empty() || (failure.role == "fp8" && !traits_of(failure.check).compares());
    parts.push_back(plain ? failure.tensor : fmt::format("{} ({})", failure.tensor, failure.role));
  }
  if (failure.rank) parts.push_back(fmt::format("rank {}", *failure.rank));
  return join(parts, ", ");
}

std::string one_line(const Failure& failure) {
  Strings parts = {failure.check, place_of(failure), split(failure.message, '\n')[0]};
  std::erase(parts, "");
  return join(parts, ": ");
}

std::string case_name(const CaseResult& result) {
  Strings labels;
  for (const auto& [key, value] : result.labels) labels.push_back(join({key, value}, "="));
  return labels.empty() ? result.id : fmt::format("{} [{}]", result.id, join(labels, ","));
}

std::string case_summary(const CaseResult& result) {
  const auto with_reason = [&](const std::string& text) {
    return result.reason.empty() ? text : text + ": " + result.reason;
  };
  switch (result.outcome) {
    case Outcome::kPass:
      return "passed";
    case Outcome::kUnsupported:
      return with_reason("unsupported here");
    case Outcome::kXfail:
      return with_reason("failed as expected");
    case Outcome::kXpass:
      return with_reason("passed, but `expect` says that it fails");
    case Outcome::kNotRun:
      return with_reason("not run");
    case Outcome::kFail:
      break;
  }
  if (!is_blocked(result)) return one_line(leading_failure(result));
  return fmt::format("not compared, because {} failed", result.verdict.blocked_by);
}

std::string case_details(const CaseResult& result) {
  constexpr size_t kFailuresOfCheck = 3;
  Strings lines;
  if (result.outcome != Outcome::kFail || is_blocked(result)) lines.push_back(case_summary(result));
  if (std::string first = first_operator_text(result); !first.empty()) {
    replace_all(first, "\n", "\n  ");
    lines.push_back("first wrong: " + first);
  }
  for (const CheckResult* check : failed_checks(result)) {
    std::vector<Failure> failures = check->failures;
    failures.resize(std::clamp<size_t>(failures.size(), 1, kFailuresOfCheck));
    failures[0] = first_failure(*check);
    for (const Failure& failure : failures) {
      const std::string place = place_of(failure);
      lines.push_back(place.empty() ? check->check : check->check + ": " + place);
      for (const std::string& line : split(failure.message, '\n')) lines.push_back("  " + line);
      if (failure.log_tail.empty()) continue;
      for (const std::string& line : split(trim(failure.log_tail), '\n'))
        lines.push_back("  | " + line);
    }
  }
  if (!result.reproduce.empty()) lines.push_back("reproduce: " + result.reproduce);
  return join(lines, "\n");
}

std::string duration_text(double seconds) {
  const int64_t whole = std::llround(seconds);
  if (seconds < 9.95) return fmt::format("{:.1f} s", seconds);
  if (whole < 60) return fmt::format("{} s", whole);
  if (whole < 3600) return fmt::format("{} min {:02} s", whole / 60, whole % 60);
  return fmt::format("{} h {:02} min", whole / 3600, whole / 60 % 60);
}

}  // namespace fp8check
