// Finds the causes of a run's failures by shrinking one failure after another.
#pragma once

#include <vector>

#include "harness/run/run.h"

namespace fp8check {

// Shrinks a failure that no trigger explains yet, until none is left or `budget` cases have run.
// Notes the triggers in the evidence, where blame() reads them, and says whether it found any.
// Throws Interrupted on Ctrl-C.
bool prove_causes(Results& results, const std::vector<Case>& cases, size_t budget,
                  const RunOptions& options, const Host& host, Progress& progress);

}  // namespace fp8check
