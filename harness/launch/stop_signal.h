#pragma once

#include <csignal>

#include "harness/base/files.h"

namespace fp8check {

// Says that the run is to stop: on request, or on Ctrl-C, SIGTERM or SIGHUP while it exists.
// Create it before any thread, so that all of them leave those signals to it.
class StopSignal {
 public:
  StopSignal();
  ~StopSignal();
  StopSignal(const StopSignal&) = delete;
  StopSignal& operator=(const StopSignal&) = delete;

  void request() const;
  bool requested() const;

 private:
  sigset_t previous_mask_{};
  Descriptor signals_;  // both stay readable until the end, so that every thread sees them
  Descriptor requests_;
};

}  // namespace fp8check
