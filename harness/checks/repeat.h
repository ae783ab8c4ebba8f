#pragma once

#include <vector>

#include "harness/checks/judge.h"

namespace fp8check {

// For --repeat: each further run of a case must pass its own checks, and equal the first bit for
// bit.
CheckResult check_repeats(const FinishedRun& first, const std::vector<const FinishedRun*>& repeats);

}  // namespace fp8check
