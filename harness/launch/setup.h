// A checkout's ./fp8check installs PyTorch and builds the core only once a case needs them. It
// names what it has left out in FP8CHECK_LACKS, and itself in FP8CHECK_SETUP.
#pragma once

#include "harness/cases/manifest.h"
#include "harness/launch/launcher.h"

namespace fp8check {

// No error, and so no std::exception: main answers it with `restart_after_setup`.
struct SetupNeeded {
  std::string part;  // "torch", or "core", which includes it
};

// Before anything is launched. Throws SetupNeeded.
void require_setup(const std::vector<const Manifest*>& manifests, const LaunchOptions& launch,
                   const Environment& environment);

// Replaces this process with the script, which sets that part up and starts the harness again.
[[noreturn]] void restart_after_setup(const SetupNeeded& needed, char** arguments);

}  // namespace fp8check
