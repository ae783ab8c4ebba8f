// Deciding between the conditions that a run's cases left open, by running a few more.
#pragma once

#include <vector>

#include "harness/run/run.h"

namespace fp8check {

// Runs neighbours of each such cause's example, and adds their outcomes to its evidence, where
// blame() reads them. Returns whether it ran any. Throws Interrupted on Ctrl-C.
bool settle_conditions(Results& results, const std::vector<Case>& cases, const RunOptions& options,
                       const Host& host, Progress& progress);

}  // namespace fp8check
