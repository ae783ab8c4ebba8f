#pragma once

#include "harness/base/environment.h"
#include "harness/launch/fork_server.h"
#include "harness/launch/launcher.h"
#include "harness/plan/machine.h"

namespace fp8check {

// The cores that this process may use, and the GPUs that CUDA_VISIBLE_DEVICES leaves it.
// Packages are asked of `{python}`, behind the launch's prefix, when they are needed.
Machine probe_machine(const std::shared_ptr<ForkServer>& fork_server,
                      const Environment& environment, const LaunchOptions& launch);

}  // namespace fp8check
