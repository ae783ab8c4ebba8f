// Why a launch failed, and which rank failed first.
#pragma once

#include <optional>

#include "harness/checks/verdict.h"
#include "harness/launch/outcome.h"
#include "harness/record/record.h"

namespace fp8check {

// Absent where every process exited with 0 and no rank stated an error. `whole` says that every
// rank reported all its steps.
std::optional<Failure> failed_ending(const PhaseOutcome& outcome, const PhaseRecord& record,
                                     int ranks, bool whole);

// Whether a port in use is what ended the launch, and not merely something that its log mentions.
bool lost_its_port(const PhaseOutcome& outcome);

// The last lines that this rank printed.
std::string log_tail_of(const PhaseOutcome& outcome, std::optional<int> rank);

}  // namespace fp8check
