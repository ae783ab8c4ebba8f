// Naming the first wrong operator of a failure, by running it again with its modules traced.
#pragma once

#include "harness/run/run.h"

namespace fp8check {

// Adds what it finds to the evidence of `result`, which `subject` gave, and returns whether it did.
// It takes at most three runs, each up to the failing step. Throws Interrupted on Ctrl-C.
bool trace_failure(CaseResult& result, const Case& subject, const RunOptions& options,
                   const Host& host, Progress& progress);

}  // namespace fp8check
