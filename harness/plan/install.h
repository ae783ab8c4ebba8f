// The Python packages that a manifest has fp8check install, outside the user's Python.
#pragma once

#include <map>
#include <string>

#include "harness/plan/case.h"
#include "harness/plan/machine.h"
#include "harness/plan/run_spec.h"

namespace fp8check {

// Asks the machine about each package once.
class Installer {
 public:
  explicit Installer(const Machine& machine) : machine_(machine) {}

  // Installs what this case needs. `context` is its DeviceChoice's. Throws InstallFailed, and
  // InputError for an entry that is not NAME==VERSION.
  std::vector<InstalledPackage> provide(const Case& subject, const Config& context);

 private:
  // Empty where the user's Python has none.
  const std::string& own_version(const std::string& name);
  Path folder_of(const std::string& pin);

  const Machine& machine_;
  PackageVersions own_;
  std::map<std::string, Path> folders_;
  std::map<std::string, std::string> failures_;
};

// `rest` is the PYTHONPATH that the run would have had.
std::string python_path(const std::vector<InstalledPackage>& packages, const std::string& rest);

}  // namespace fp8check
