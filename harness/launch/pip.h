// Installs one release of a Python package into fp8check's cache.
#pragma once

#include "harness/launch/fork_server.h"
#include "harness/launch/launcher.h"

namespace fp8check {

// The folder that holds `pin`, which is NAME==VERSION, without its dependencies. The trainer's
// Python does the work, where the trainer runs. Throws InstallFailed.
Path pip_install(const std::string& pin, ForkServer& fork_server, const Environment& environment,
                 const LaunchOptions& launch);

}  // namespace fp8check
