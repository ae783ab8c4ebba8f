// Watches the processes of one phase until they end, fail or hang.
#pragma once

#include <optional>
#include <vector>

#include "harness/launch/stop_signal.h"
#include "harness/launch/task.h"

namespace fp8check {

// What a phase has done so far.
struct Heartbeats {
  uint64_t record = 0;     // bytes in the ranks' records
  uint64_t output = 0;     // bytes that they printed
  bool trained = false;    // a record has a step
  bool finished = false;   // every rank's record has its end
  bool abandoned = false;  // a rank has exited with no end in its record
};

// Tells a hang from a pause. Times are seconds since the launch.
class StallWatch {
 public:
  // `stated` is the case file's `stall`, where 0 is off.
  StallWatch(std::optional<double> stated, double timeout, bool writes_record)
      : stated_(stated), timeout_(timeout), writes_record_(writes_record) {}

  // How long the silence has lasted, if that is too long.
  std::optional<double> observe(const Heartbeats& beats, double now);

 private:
  std::optional<double> stated_;
  double timeout_;
  bool writes_record_;
  uint64_t progress_ = 0;
  double last_beat_ = 0;
  double longest_silence_ = 0;
};

struct Supervision {
  ForkServer& fork_server;
  int ranks = 1;
  double timeout = 0;           // seconds
  std::optional<double> stall;  // as in the case file
  bool writes_record = true;    // else its output is the heartbeat
  const StopSignal* stop = nullptr;
  WorkerPool* workers = nullptr;
};

// Runs the tasks of one phase together, until all have ended or been stopped. Fills `ending`,
// `detail`, `error` and `processes` of `outcome`, whose `out` is the record's folder.
void supervise(const std::vector<TaskSpec>& specs, const Supervision& rules, PhaseOutcome& outcome);

}  // namespace fp8check
