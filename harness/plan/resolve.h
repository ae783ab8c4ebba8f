#pragma once

#include "harness/base/environment.h"
#include "harness/plan/device_choice.h"
#include "harness/plan/run_spec.h"

namespace fp8check {

// Applies the manifest to a valid case. Throws MissingVariable as templates do.
RunSpec resolve_run(const Case& subject, const DeviceChoice& device_choice,
                    const Environment& environment);

// The case with the manifest's `baseline` or `twin` rules applied: itself if they change nothing.
Case reset_case(const Case& subject, const std::vector<ResetRule>& rules,
                const DeviceChoice& device_choice, const Strings& kept = {});

}  // namespace fp8check
