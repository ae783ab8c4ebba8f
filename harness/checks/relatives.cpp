#include "harness/checks/relatives.h"

#include <fmt/format.h>

namespace fp8check {

std::optional<Answer> blocked_by(const Trial& relative, const char* kind, const Inquiry& inquiry) {
  for (const CheckResult& result : relative.own.checks) {
    if (result.status != Status::kFail) continue;
    const std::string note =
        fmt::format("not compared, since the {} {} failed", kind, relative.spec.id);
    // A run with a failure of its own is to blame for that, whatever became of its relatives.
    if (inquiry.verdict.passed()) {
      inquiry.verdict.blocked_by = relative.spec.id;
      inquiry.verdict.unsupported = relative.own.unsupported;
      inquiry.findings.add({.message = fmt::format("{}\n{}: {}", note, result.check,
                                                   split(result.failures.at(0).message, '\n')[0])});
    }
    return Answer::not_implied(note);
  }
  return std::nullopt;
}

Limits limits_across_runs(const NoiseBand* band, const Inquiry& inquiry) {
  constexpr double kWidestLossBand = 0.5;
  Tolerances tolerances(inquiry.spec.tolerance, inquiry.spec.manifest);
  if (inquiry.spec.exact) return Limits::exact(std::move(tolerances));
  Limits limits = Limits::native(std::move(tolerances), band);
  if (const auto loss = limits.for_metric("loss"); loss && !(loss->of_largest < kWidestLossBand)) {
    inquiry.findings.add(
        {.message = fmt::format("the noise band of the loss is {:.0f}%, too wide to tell anything\n"
                                "seed the trainer, or lower its learning rate",
                                100 * loss->of_largest)});
  }
  return limits;
}

}  // namespace fp8check
