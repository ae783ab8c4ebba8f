// What `baseline`, `twin` and `golden` share.
#pragma once

#include "harness/checks/check.h"
#include "harness/checks/compare/limits.h"

namespace fp8check {

// The check's answer, if `relative` failed its own checks. A run that has not failed yet then does.
std::optional<CheckSummary> blocked_by(const FinishedRun& relative, const char* kind,
                                       const CheckInput& input);

// For comparing runs of this spec on different layouts or machines. A limit that is too wide to
// tell anything is a finding.
Limits limits_across_runs(const NoiseBand* band, const CheckInput& input,
                          std::optional<Closeness> closeness = std::nullopt);

}  // namespace fp8check
