// What cases can run on.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "harness/base/files.h"
#include "harness/base/text.h"

namespace fp8check {

struct Gpu {
  std::string uuid;
  std::string name;
  double compute_capability = 0;
  int64_t memory_mib = 0;
  std::string driver;
};

// By name. A package that is not installed has no entry.
using PackageVersions = std::map<std::string, std::string>;

// what() is the reason why the cases that need the package cannot run.
class InstallFailed : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

struct Machine {
  int cores = 1;
  std::string cpu;
  std::vector<Gpu> gpus;
  std::string why_no_gpu;  // where `gpus` is empty
  // A scheduler or other hosts place the ranks, so this machine's GPUs say nothing.
  bool remote = false;
  std::function<PackageVersions(const Strings&)> packages;
  // Whether a version lies in a range, by PEP 440. Absent if that is no range.
  std::function<std::optional<bool>(const std::string& range, const std::string& version)> admits;
  // From NAME==VERSION to the folder that then holds it. Throws InstallFailed.
  std::function<Path(const std::string&)> install;
};

}  // namespace fp8check
