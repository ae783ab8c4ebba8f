// Short helper programs, such as nvidia-smi or git.
#pragma once

#include <string>

#include "harness/base/environment.h"
#include "harness/launch/fork_server.h"

namespace fp8check {

struct Captured {
  bool succeeded = false;
  std::string output;  // stdout and stderr, or why it did not start
};

// Runs one to its end, in the working folder.
Captured capture_output(ForkServer& fork_server, const Strings& arguments,
                        const Environment& environment, double timeout_seconds = 120);

}  // namespace fp8check
