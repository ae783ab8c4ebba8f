// On which device and over which transport a case runs, and whether it can.
#pragma once

#include <optional>
#include <string>

#include "harness/plan/case.h"
#include "harness/plan/machine.h"

namespace fp8check {

// --device and --transport; empty for the default.
struct DeviceRequest {
  std::string device;
  std::string transport;
};

struct DeviceChoice {
  std::string device;
  std::string transport;
  int gpus = 0;             // that the run uses
  std::string unsupported;  // the reason, if the trainer lacks what was asked for
  Config context;           // `ranks`, `device`, `transport` and `gpus`, for expressions
};

// InputError where the request needs a GPU that the machine lacks, or contradicts itself.
DeviceChoice place(const Case& subject, const DeviceRequest& request, const Machine& machine);

// The packages that the requirements of these cases' trainers name.
Strings required_packages(const std::vector<Case>& cases);

// The first of the manifest's `requires` that is not met, as a sentence.
std::optional<std::string> unmet_requirement(const Case& subject, const DeviceChoice& device_choice,
                                             const Machine& machine,
                                             const PackageVersions& installed);

}  // namespace fp8check
