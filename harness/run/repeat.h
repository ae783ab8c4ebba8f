#pragma once

#include <vector>

#include "harness/checks/judge.h"

namespace fp8check {

// For --repeat: each further run of a case is its twin with no key reset, so it must pass its own
// checks and equal the first bit for bit. What does not fails the verdict's `twin` check.
void require_repeatable(const FinishedRun& first, const std::vector<const FinishedRun*>& repeats,
                        Verdict& verdict);

}  // namespace fp8check
