// Rerunning a failure from another machine's results. Those are data only: the case file, the
// manifest and so the command are always this checkout's.
#pragma once

#include <optional>
#include <vector>

#include "harness/run/run.h"

namespace fp8check {

// The cases with this id, under any labels; without one, the example of each cause.
std::vector<const CaseResult*> failures_to_reproduce(const Results& results, const std::string& id);

// This checkout's case of the same id. `files` are searched first. InputError where there is none,
// or where it would take text from the artifact into a command.
Case local_case(const CaseResult& theirs, const Path& artifact, const std::vector<Path>& files,
                const Host& host);

// `options`, with the device, transport, goldens and repeats of that run where none are asked for
// and this machine has them.
RunOptions options_like(const CaseResult& theirs, const Json& origin, const Case& subject,
                        RunOptions options, const Host& host);

// One line for each thing that differs between two runs of a case: "commit: a there, b here".
Strings differences(const CaseResult& theirs, const Json& their_origin, const CaseResult& ours,
                    const Json& our_origin);

}  // namespace fp8check
