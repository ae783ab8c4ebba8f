#include "harness/checks/compare/reference_runs.h"

#include <fmt/format.h>

#include "harness/checks/compare/series.h"

namespace fp8check {
namespace {

// What a misspelt entry meant would get another limit than the manifest's author thinks.
void refuse_misspelt_names(const Tolerances& tolerances, const CheckInput& input) {
  std::set<std::string> present;
  for (const auto& [name, readings] : input.record.metrics) present.insert(metric_name(name));
  for (const auto& [key, tensor] : input.record.tensors) present.insert(key.role.name());
  Strings unnamed(present.begin(), present.end());
  std::erase_if(unnamed, [&](const std::string& name) {
    return tolerances.stated.contains(name) || tolerances.ignores(name);
  });
  for (const auto& [name, limit] : tolerances.stated) {
    if (const auto meant = nearest(name, unnamed); meant && !present.contains(name)) {
      input.findings.add(
          {.message = fmt::format("`tolerance` names `{}`, which the run lacks: did you mean `{}`?",
                                  name, *meant)});
    }
  }
}

}  // namespace

std::optional<CheckSummary> blocked_by(const FinishedRun& relative, const char* kind,
                                       const CheckInput& input) {
  for (const CheckResult& result : relative.own.checks) {
    if (result.status != Status::kFail) continue;
    const std::string note =
        fmt::format("not compared, since the {} {} failed", kind, relative.spec.id);
    // A run with a failure of its own is to blame for that, whatever became of its references.
    if (input.verdict.passed()) {
      input.verdict.blocked_by = relative.spec.id;
      input.verdict.unsupported = relative.own.unsupported;
      input.findings.add({.message = fmt::format("{}\n{}: {}", note, result.check,
                                                 split(result.failures.at(0).message, '\n')[0])});
    }
    return CheckSummary::not_implied(note);
  }
  return std::nullopt;
}

Limits limits_across_runs(const NoiseBand* band, const CheckInput& input,
                          std::optional<Closeness> closeness) {
  const Tolerances& tolerances = input.spec.tolerance;
  refuse_misspelt_names(tolerances, input);
  Limits limits = input.spec.exact ? Limits::exact(tolerances)
                                   : Limits::native(tolerances, band, std::move(closeness));
  const std::optional<Limit> loss = limits.for_metric("loss");
  const auto readings = input.record.metrics.find("loss");
  if (!loss || readings == input.record.metrics.end()) return limits;
  const double largest = largest_reading(readings->second);
  const double share = loss->share() + (largest > 0 ? loss->absolute / largest : 0);
  if (share < kUselessLossLimit) return limits;
  input.findings.add(
      {.message =
           loss->absolute > 0
               ? fmt::format("`tolerance` allows {:.0f}% of the loss, too much to tell "
                             "anything\nlower its `atol`",
                             100 * share)
               : fmt::format("the noise band of the loss is {:.0f}%, too wide to tell anything\n"
                             "seed the trainer, or lower its learning rate",
                             100 * share)});
  return limits;
}

}  // namespace fp8check
