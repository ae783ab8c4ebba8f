// Making and replacing goldens. A run only leaves candidates; `fp8check golden` stores them.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "harness/checks/judge.h"

namespace fp8check {

// The golden that this case would be held to, had it been recorded from this run: in `exact` its
// baseline's. `path` is relative to the golden folder.
struct GoldenCandidate {
  Path path;
  Json content;
};

// Absent where a check other than `golden` failed. `provenance` is stored as it is.
std::optional<GoldenCandidate> golden_candidate(const FinishedRun& finished,
                                                const ReferenceRuns& references,
                                                const Verdict& verdict, const Json& provenance);

// Lines that say how far `candidate` drifted from `stored`, and how the environment changed.
// Empty where storing it would change nothing but provenance.
Strings describe_golden_change(const Path& stored, const Path& candidate);

}  // namespace fp8check
