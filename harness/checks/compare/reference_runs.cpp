#include "harness/checks/compare/reference_runs.h"

#include <fmt/format.h>

namespace fp8check {
namespace {

// In `native`, what a misspelt entry meant would silently go uncompared.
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

Limits limits_across_runs(const NoiseBand* band, const CheckInput& input) {
  const Tolerances& tolerances = input.spec.tolerance;
  refuse_misspelt_names(tolerances, input);
  if (input.spec.exact) return Limits::exact(tolerances);
  Limits limits = Limits::native(tolerances, band);
  if (const auto loss = limits.for_metric("loss");
      loss && !(loss->of_largest < kUselessLossLimit)) {
    input.findings.add(
        {.message = fmt::format("the noise band of the loss is {:.0f}%, too wide to tell anything\n"
                                "seed the trainer, or lower its learning rate",
                                100 * loss->of_largest)});
  }
  return limits;
}

}  // namespace fp8check
