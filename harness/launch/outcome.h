// How the processes of a run ended, and where they left their output.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "harness/base/files.h"
#include "harness/base/secrets.h"
#include "harness/base/text.h"

namespace fp8check {

struct PhaseOutput;

struct ProcessOutcome {
  std::optional<int> rank;  // absent for a command that starts its own ranks
  int exit_code = 0;
  int signal = 0;        // that ended it, or 0
  bool stopped = false;  // by the harness, so its status says nothing of the cause
  Path log;              // stdout and stderr, less secrets and the middle of a very long one

  bool failed() const { return !stopped && (exit_code != 0 || signal != 0); }
};

enum class Ending { kExited, kNotStarted, kTimedOut, kStalled, kInterrupted, kOutputLost };

struct PhaseOutcome {
  Path out;         // FP8CHECK_OUT
  Path scratch;     // shared by the run's phases
  Strings command;  // of the first process
  Ending ending = Ending::kExited;
  std::string detail;                     // a sentence on any other ending
  int error = 0;                          // the errno behind kNotStarted and kOutputLost
  std::vector<ProcessOutcome> processes;  // in the order in which they ended
  bool opened_config = false;             // watched only where the spec has `keys_in_config_file`
  std::shared_ptr<const PhaseOutput> output;  // what its OutputWatcher read
  std::shared_ptr<const Secrets> secrets = std::make_shared<Secrets>();  // that it may have written

  bool succeeded() const;
};

struct RunOutcome {
  Path folder;
  std::vector<PhaseOutcome> phases;  // as in the RunSpec, up to the first that failed
  Strings retries;                   // the infrastructure fault behind each earlier attempt
  std::string hardware;              // the model of the GPU or CPU that it ran on
  double seconds = 0;
};

// Sees all that a phase prints or writes, before any of it is scrubbed, cut or overwritten.
class OutputWatcher {
 public:
  virtual ~OutputWatcher() = default;

  virtual void phase_begins(const PhaseOutcome& phase) = 0;
  // The next bytes of the process whose log this is.
  virtual void printed(const Path& log, std::string_view text) = 0;
  virtual void phase_ended(PhaseOutcome& phase) = 0;
};

inline bool PhaseOutcome::succeeded() const {
  for (const ProcessOutcome& process : processes) {
    if (process.failed()) return false;
  }
  return ending == Ending::kExited;
}

}  // namespace fp8check
