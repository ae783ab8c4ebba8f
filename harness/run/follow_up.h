// The runs that start from what a case's own run has recorded.
#pragma once

#include <functional>

#include "harness/checks/judge.h"
#include "harness/plan/plan.h"

namespace fp8check {

// Absent if the run was interrupted.
using Launch = std::function<std::optional<FinishedRun>(const RunSpec&)>;

// Adds to `finished` its repeat by the core and its baseline with its routes, where it needs them.
// False if one was interrupted.
bool follow_up(const PlannedRun& planned, FinishedRun& finished, const Launch& launch);

}  // namespace fp8check
