// Stands in for a launch, for tests that write a trainer's logs and files themselves.
#pragma once

#include <functional>

#include "harness/record/reader.h"

namespace fp8check {

// `write` makes the phase's files. Its processes' logs are then taken for what they printed.
inline void replay(
    const RunSpec& spec, PhaseOutcome& phase, const std::function<void()>& write = [] {}) {
  const std::unique_ptr<OutputWatcher> watcher = watch_output(spec);
  watcher->phase_begins(phase);
  write();
  for (const ProcessOutcome& process : phase.processes)
    watcher->printed(process.log, read_tail(process.log, SIZE_MAX));
  watcher->phase_ended(phase);
}

}  // namespace fp8check
