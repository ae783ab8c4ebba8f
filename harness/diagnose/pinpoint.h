// A closer look at each cause of failure, by running again: its condition, its first step and its
// first operator.
#pragma once

#include <vector>

#include "harness/run/run.h"

namespace fp8check {

// Refines the example of each failure group in `results`, which `cases` gave, and writes the
// results and reports again. No outcome changes. Ctrl-C only ends the search.
// `shrink_budget`: the most cases to run in shrinking the failures; with 0, none is shrunk.
void pinpoint_failures(Results& results, const std::vector<Case>& cases, size_t shrink_budget,
                       const RunOptions& options, const Host& host, Progress& progress);

// The steps to capture next: up to eight, spread from after the last captured step below `failing`
// up to `failing`. None once `failing` and the step before it are captured.
std::vector<int> steps_to_capture(const std::set<int>& captured, int failing);

}  // namespace fp8check
