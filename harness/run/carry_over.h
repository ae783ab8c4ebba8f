// For --continue: what an earlier run finished is not run again.
#pragma once

#include <vector>

#include "harness/plan/case.h"
#include "harness/report/results.h"

namespace fp8check {

// Moves the cases that the run in `folder` finished into `results`, and returns the others.
// InputError if its verdicts would not stand for the run that `results` describes.
std::vector<Case> carry_over(const Path& folder, std::vector<Case> cases, Results& results);

}  // namespace fp8check
