#include "harness/checks/golden/golden_update.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "harness/checks/compare/comparison.h"
#include "harness/checks/compare/series.h"
#include "harness/checks/golden/golden_file.h"

namespace fp8check {
namespace {

Strings metric_drift(const Metrics& after, const Metrics& before, const Limits& limits) {
  Strings lines;
  for (const auto& [name, readings] : after) {
    if (!before.contains(name)) {
      lines.push_back(name + " is new");
      continue;
    }
    const SeriesDifference drift =
        series_difference(readings, before.at(name), limits.for_metric(name).value_or(Limit{}));
    if (drift.beyond > 0) {
      lines.push_back(
          fmt::format("{} drifts from step {} on, by up to {:.2g} relative (at step {})", name,
                      drift.first_step, drift.largest, drift.largest_step));
    } else if (readings.size() != before.at(name).size() || drift.shared != std::ssize(readings)) {
      lines.push_back(name + " has other steps");
    }
  }
  for (const auto& [name, readings] : before) {
    if (!after.contains(name)) lines.push_back(name + " is gone");
  }
  return lines;
}

Strings tensor_drift(const RunSummary& after, const RunSummary& before, const Limits& limits) {
  const Record unordered;
  Findings findings("", unordered);
  Comparison("stored golden", limits, findings).summaries(after.tensors, before.tensors);
  if (!findings.empty()) {
    const Failure& first = findings.failures().front();
    return {fmt::format("tensors differ, first at step {}, {}: {}", first.step.value_or(0),
                        first.tensor, split(first.message, '\n')[0])};
  }
  if (after.tensors.size() == before.tensors.size()) return {};
  return {fmt::format("{} where there were {}", counted(std::ssize(after.tensors), "tensor"),
                      before.tensors.size())};
}

}  // namespace

std::optional<GoldenCandidate> golden_candidate(const FinishedRun& finished,
                                                const ReferenceRuns& references,
                                                const Verdict& verdict, const Json& provenance) {
  const auto disqualifies = [](const CheckResult& result) {
    return result.status == Status::kFail &&
           traits_of(result.check).reference != Reference::kGolden;
  };
  if (std::any_of(verdict.checks.begin(), verdict.checks.end(), disqualifies) ||
      !verdict.blocked_by.empty() || !finished.own.passed() || finished.spec.perturb != 0) {
    return std::nullopt;
  }
  const FinishedRun& owner =
      finished.spec.exact && references.baseline != nullptr ? *references.baseline : finished;
  const Record& record = *owner.record;
  Golden golden = Golden::for_spec(owner.spec);
  golden.provenance = provenance;
  golden.environment = record.environment;
  if (!golden.exact)
    golden.fingerprint = fingerprint_of(owner.spec, owner.outcome, record.environment);
  if (!golden.exact && references.band != nullptr) golden.band = *references.band;
  // Every run captures these steps, whatever its `capture`.
  const std::set<int>& steps = record.phases.back().steps;
  const int last = steps.empty() ? 1 : *steps.rbegin();
  golden.run = summarize(record, {1, 2, last});
  // Whether other steps have `updated` depends on `capture`.
  std::erase_if(golden.run.tensors, [&](const auto& entry) {
    return entry.first.role == Role::kUpdated && entry.first.step != last;
  });
  // Only a step that loss scaling skipped gets this far with such a value.
  for (auto& [name, readings] : golden.run.metrics) {
    std::erase_if(readings, [](const auto& entry) { return !std::isfinite(entry.second.value); });
  }
  std::erase_if(golden.run.metrics,
                [&](const auto& entry) { return owner.spec.tolerance.ignores(entry.first); });
  return GoldenCandidate{golden.path(platform_of(owner.spec.device, owner.outcome.hardware)),
                         golden_to_json(golden)};
}

Strings describe_golden_change(const Path& stored, const Path& candidate) {
  const Golden after = read_golden(candidate);
  if (!std::filesystem::exists(stored)) return {"new"};
  Golden before;
  try {
    before = read_golden(stored);
  } catch (const InputError& error) {
    return {"replaces a file that cannot be read: " + error.problems().front().cause};
  }
  const Limits limits = after.exact ? Limits::exact({}) : Limits::bitwise({});
  Strings lines = metric_drift(after.run.metrics, before.run.metrics, limits);
  for (const std::string& line :
       metric_drift(after.run.evaluations, before.run.evaluations, limits)) {
    lines.push_back("evaluation " + line);
  }
  for (const std::string& line : tensor_drift(after.run, before.run, limits)) lines.push_back(line);
  if (before.key != after.key)
    lines.push_back("key: " + join(changed_fields(before.key, after.key), ", "));
  if (!before.band && after.band) lines.emplace_back("the band is new");
  // Other versions alone are no reason to rewrite a golden that still holds.
  if (lines.empty() && before.fingerprint == after.fingerprint) return {};
  before.environment.update(before.fingerprint);
  Json environment = after.environment;
  environment.update(after.fingerprint);
  const Strings changes = changed_fields(before.environment, environment);
  lines.push_back(changes.empty() ? "the environment is the same"
                                  : "environment: " + join(changes, ", "));
  for (std::string& line : lines) line = printable(line);
  return lines;
}

}  // namespace fp8check
