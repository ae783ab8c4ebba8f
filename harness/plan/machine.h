// What cases can run on.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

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

struct Machine {
  int cores = 1;
  std::string cpu;
  std::vector<Gpu> gpus;
  std::string why_no_gpu;  // where `gpus` is empty
  // A scheduler or other hosts place the ranks, so this machine's GPUs say nothing.
  bool remote = false;
  std::function<PackageVersions(const Strings&)> packages;
};

}  // namespace fp8check
