// What this machine can run, and why not the rest.
#pragma once

#include <vector>

#include "harness/plan/selection.h"
#include "harness/run/run.h"

namespace fp8check {

struct Observation {
  std::string subject;
  std::string text;
  std::string advice;  // where something is amiss
};

std::vector<Observation> examine_machine(const Host& host);

// Of one case file.
struct FileProspect {
  std::string file;
  Strings runnable;   // how many cases run here, and how
  Strings obstacles;  // how many do not, and why
};

std::vector<FileProspect> examine_cases(const std::vector<Case>& cases, const RunOptions& options,
                                        const Host& host);

// What tensor cores of this compute capability do.
std::string fp8_support(double compute_capability);
// From the output of `nvidia-smi topo -p2p r`.
Observation peer_access(const std::string& matrix);

}  // namespace fp8check
