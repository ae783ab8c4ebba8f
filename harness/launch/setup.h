// PyTorch is installed and the core is built only once a case needs them. Whoever starts the
// harness names what is left out in FP8CHECK_LACKS, and the script that sets it up in
// FP8CHECK_SETUP.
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
