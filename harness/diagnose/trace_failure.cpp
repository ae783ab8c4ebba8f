#include "harness/diagnose/trace_failure.h"

#include <fmt/format.h>

#include <algorithm>

#include "harness/checks/compare/limits.h"
#include "harness/checks/findings.h"
#include "harness/diagnose/experiment.h"
#include "harness/diagnose/trace/search.h"
#include "harness/report/findings.h"
#include "harness/run/out_folder.h"

namespace fp8check {
namespace {

// A check of the run itself has repeated a cast or an update, so no other run is needed.
// Nor is one where the step starts from wrong weights.
std::optional<FirstOperator> named_by_check(const Failure& failure, int step) {
  if (failure.tensor.empty()) return std::nullopt;
  const Role role = Role::named(failure.role);
  const Description description = default_description(failure.tensor, role);
  const CheckTraits check = traits_of(failure.check);
  FirstOperator found{.module = description.module,
                      .pass = description.pass == Pass::kBackward ? "backward" : "forward",
                      .step = step};
  if (failure.rank) found.ranks = {*failure.rank};
  const bool is_cast = role.is_cast() || role == Role::kAmax || role == Role::kParam;
  if (!check.compares() && !check.judges_ending && (is_cast || failure.check == "update")) {
    found.site = is_cast ? FirstOperator::Site::kCast : FirstOperator::Site::kState;
    if (!is_cast) found.pass = "update";
    found.lines = {fmt::format("`{}` found that in the run itself", failure.check)};
    return found;
  }
  const bool is_state = description.stage <= Stage::kWeights && role != Role::kInput;
  if (!check.compares() || !is_state) return std::nullopt;
  found.site = FirstOperator::Site::kState;
  found.pass = "update";
  found.lines = {fmt::format("`{}` is wrong before any module has run", failure.tensor)};
  return found;
}

bool is_worth_a_trace(const Failure& failure) {
  if (failure.role == kSamplesRole || is_against_golden(failure) ||
      traits_of(failure.check).reference == Reference::kCore) {
    return false;
  }
  if (failure.tensor.empty()) return failure.role == "loss" || failure.role == "grad_norm";
  const Stage stage = default_description(failure.tensor, Role::named(failure.role)).stage;
  return stage >= Stage::kCasts && stage <= Stage::kMetrics;
}

std::vector<Failure> failures_at(int step, const CaseResult& result) {
  std::vector<Failure> failures;
  for (const CheckResult* check : failed_checks(result)) {
    std::ranges::copy_if(check->failures, std::back_inserter(failures),
                         [&](const Failure& failure) { return failure.step == step; });
  }
  return failures;
}

// The same run up to `step`, whose modules it traces.
RunSpec traced_up_to(int step, RunSpec spec) {
  const auto comes_later = [&](size_t phase) {
    const int first = spec.phases[phase].first_step;
    const int before = spec.phases[phase - 1].last_step;
    return first > 0 ? first > step : before >= step;
  };
  while (spec.phases.size() > 1 && comes_later(spec.phases.size() - 1)) spec.phases.pop_back();
  spec.phases.back().traced_step = step;
  spec.capture = {step};
  return spec;
}

TracedRun trace_of(const FinishedRun& finished, int step) {
  const int ranks = finished.spec.phases.back().ranks;
  return {read_trace(finished.outcome.phases.back().out, ranks, step), finished.record, ranks};
}

std::optional<FirstOperator> run_and_search(const PlannedCase& planned, const CaseResult& result,
                                            int step, RunOptions options, const Host& host) {
  const std::vector<Failure> failures = failures_at(step, result);
  const bool twin_fails = std::ranges::any_of(failures, [](const Failure& failure) {
    return traits_of(failure.check).reference == Reference::kTwin;
  });
  const bool by_twin = planned.twin && (twin_fails || !planned.baseline);
  const RunSpec& other = by_twin ? planned.twin->spec : planned.baseline.value().spec;
  std::vector<RunSpec> specs{traced_up_to(step, planned.own.spec), traced_up_to(step, other)};
  if (!by_twin && !other.exact) {
    specs.push_back(specs[1]);
    specs[2].perturb = 1;
    specs[2].id += " (noise 1)";
  }

  const OutFolder out(options.out / "runs" / file_name_for("trace"));
  options.out = out.path();
  std::vector<TracedRun> runs;
  std::string damage;
  try {
    for (const FinishedRun& finished : launch_runs(specs, options, host))
      runs.push_back(trace_of(finished, step));
  } catch (const InputError& error) {
    damage = error.problems().at(0).cause;
  }
  OutFolder::remove(options.out);  // what is mapped stays readable
  if (!damage.empty()) {
    return FirstOperator{.step = step, .lines = {"not found, since a trace is damaged: " + damage}};
  }
  if (runs.size() < specs.size()) throw Interrupted();
  return find_first_operator(
      {.ours = runs[0],
       .theirs = runs[1],
       .noise = runs.size() > 2 ? &runs[2] : nullptr,
       .limit = by_twin ? 0 : kExactLimit,
       .other = check_against(by_twin ? Reference::kTwin : Reference::kBaseline),
       .step = step,
       .failures = failures});
}

}  // namespace

bool trace_failure(CaseResult& result, const Case& subject, const RunOptions& options,
                   const Host& host, Progress& progress) {
  const Failure failure = leading_failure(result);
  if (!failure.step || !failure.signature.empty() || !failure.outside.empty()) return false;
  std::optional<FirstOperator> found = named_by_check(failure, *failure.step);
  if (!found && is_worth_a_trace(failure)) {
    const PlannedCase planned = plan_cases({subject}, options, host).cases.at(0);
    if (!planned.baseline && !planned.twin) return false;
    progress.notice(fmt::format("Looking for the first wrong operator of {} at step {}", result.id,
                                *failure.step));
    found = run_and_search(planned, result, *failure.step, options, host);
  }
  if (found && found->site == FirstOperator::Site::kNone && !found->against.empty() &&
      Role::named(failure.role) == Role::kAmax) {
    found->site = FirstOperator::Site::kCast;
    found->module = default_description(failure.tensor, Role::kAmax).module;
    found->lines = {"its amax differs, and every tensor that was traced agrees"};
  }
  if (found) found->store_in(result.verdict.evidence);
  return found.has_value();
}

}  // namespace fp8check
