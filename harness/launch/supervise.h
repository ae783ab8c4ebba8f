#pragma once

#include <optional>
#include <vector>

#include "harness/launch/stop_signal.h"
#include "harness/launch/task.h"

namespace fp8check {

struct Supervision {
  ForkServer& fork_server;
  double timeout = 0;           // seconds
  std::optional<double> stall;  // as in the case file
  bool writes_record = true;    // else its output is the heartbeat
  const StopSignal* stop = nullptr;
  WorkerPool* workers = nullptr;
};

// Runs the tasks of one phase together, until all have ended or been stopped. Fills `ending`,
// `detail` and `processes` of `outcome`, whose `out` is the record's folder.
void supervise(const std::vector<TaskSpec>& specs, const Supervision& rules, PhaseOutcome& outcome);

}  // namespace fp8check
