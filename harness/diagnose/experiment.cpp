#include "harness/diagnose/experiment.h"

#include <algorithm>

#include "harness/checks/traits.h"
#include "harness/report/blame.h"
#include "harness/report/blame/symptom.h"
#include "harness/report/findings.h"
#include "harness/run/out_folder.h"

namespace fp8check {
namespace {

// A NaN is a wrong number too, and it names its tensor or metric.
bool is_wrong_number(const Failure& failure) {
  return finds_numbers(failure) || !failure.role.empty();
}

// `result` fails the check that found `known`.
bool breaks_same_rule(const Failure& known, const CaseResult& result) {
  if (!finds_numbers(known) || known.role.empty() || traits_of(known.check).compares()) return true;
  const auto& checks = result.verdict.checks;
  return std::ranges::any_of(
      std::ranges::find(checks, known.check, &CheckResult::check)->failures,
      [&](const Failure& failure) { return break_one_rule(known, failure); });
}

// The check that leads in `result` had looked at `known` too, and found nothing.
bool is_led_by_new_failure(const CaseResult& known, const CaseResult& result) {
  const std::string leading = leading_failure(result).check;
  return std::ranges::any_of(known.verdict.checks, [&](const CheckResult& each) {
    return each.check == leading && each.status == Status::kPass;
  });
}

// Under some options the baseline keeps a key, and the case then passes whatever that key does.
bool escapes_comparison(const CaseResult& known, const CaseResult& result) {
  const auto compared = known.compared_keys.find(leading_failure(known).check);
  if (compared == known.compared_keys.end()) return false;
  const auto now = result.compared_keys.find(compared->first);
  const bool is_own_reference = now == result.compared_keys.end();
  if (!is_own_reference && !now->second.empty()) return false;
  return std::ranges::any_of(compared->second, [&](const std::string& key) {
    return result.keys_left_out.contains(key) ||
           (is_own_reference &&
            result.config.value(key, Json()) == known.config.value(key, Json()));
  });
}

}  // namespace

std::vector<CaseResult> run_experiment(const std::vector<Case>& cases, RunOptions options,
                                       const Host& host) {
  std::vector<CaseResult> results(cases.size());
  std::vector<Case> planned;
  for (size_t i = 0; i < cases.size(); ++i) {
    try {
      plan_cases({cases[i]}, options, host);
      planned.push_back(cases[i]);
    } catch (const InputError& error) {
      results[i] = {.id = cases[i].id, .outcome = Outcome::kUnsupported, .reason = error.what()};
    }
  }
  if (planned.empty()) return results;

  const OutFolder out(options.out / "runs" / file_name_for("experiment"));
  options.out = out.path();
  Progress silent;
  Results ran = run_plan(plan_cases(planned, options, host), options, host, silent);
  OutFolder::remove(options.out);
  auto next = ran.cases.begin();
  for (CaseResult& result : results) {
    if (result.id.empty()) result = std::move(*next++);
  }
  if (ran.interrupted) throw Interrupted(std::move(results));
  return results;
}

Recurrence recurrence_of(const CaseResult& known, const CaseResult& result) {
  if (result.outcome == Outcome::kUnsupported || result.outcome == Outcome::kNotRun) {
    return Recurrence::kUnknown;
  }
  const std::vector<const CheckResult*> failed = failed_checks(result);
  const std::string check = leading_failure(known).check;
  const auto found = std::find_if(failed.begin(), failed.end(),
                                  [&](const CheckResult* each) { return each->check == check; });
  if (found == failed.end()) {
    if (!failed.empty() && traits_of(failed[0]->check).judges_ending) return Recurrence::kUnknown;
    const auto shows_numbers = [&](const CheckResult* each) {
      return !lacks_other_run(*each, result.verdict) && finds_numbers(first_failure(*each));
    };
    return is_wrong_number(leading_failure(known)) && std::ranges::any_of(failed, shows_numbers)
               ? Recurrence::kElsewhere
               : Recurrence::kFree;
  }
  const bool same = !lacks_other_run(**found, result.verdict) &&
                    failure_kind(first_failure(**found)) == failure_kind(leading_failure(known));
  return same ? Recurrence::kSame : Recurrence::kUnknown;
}

Recurrence strict_recurrence_of(const CaseResult& known, const CaseResult& result) {
  const Recurrence answer = recurrence_of(known, result);
  if (answer == Recurrence::kSame &&
      (!breaks_same_rule(leading_failure(known), result) || is_led_by_new_failure(known, result)))
    return Recurrence::kElsewhere;
  if (answer == Recurrence::kFree && escapes_comparison(known, result)) return Recurrence::kUnknown;
  return answer;
}

std::vector<Recurrence> recurrences_of(const CaseResult& known, const std::vector<Case>& cases,
                                       RunOptions options, const Host& host) {
  const Failure failure = leading_failure(known);
  // No baseline can show a crash, or a feature that did not run.
  options.compares = is_wrong_number(failure) || traits_of(failure.check).compares();
  std::vector<Recurrence> answers;
  for (const CaseResult& result : run_experiment(cases, options, host))
    answers.push_back(strict_recurrence_of(known, result));
  return answers;
}

const Case* case_of(const CaseResult& result, const std::vector<Case>& cases) {
  const auto subject = std::ranges::find(cases, result.id, &Case::id);
  return subject == cases.end() ? nullptr : &*subject;
}

GoldenMode goldens_to_chase(const CaseResult& known) {
  return is_against_golden(leading_failure(known)) ? GoldenMode::kCheck : GoldenMode::kOff;
}

}  // namespace fp8check
