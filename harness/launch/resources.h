// Packing runs onto cores and GPUs.
#pragma once

#include <optional>
#include <vector>

#include "harness/base/files.h"
#include "harness/plan/machine.h"

namespace fp8check {

struct Demand {
  int cores = 1;
  int gpus = 0;
  int runs_per_gpu = 1;

  bool operator==(const Demand&) const = default;
};

struct Grant {
  int cores = 0;
  std::vector<size_t> gpus;  // in Machine::gpus
  double gpu_share = 0;
};

// Not thread-safe. A GPU is locked against other fp8check processes from its first use until
// release_idle_gpus.
class Resources {
 public:
  // With `jobs` above 0, that many runs go at once, whatever their cores.
  Resources(const Machine& machine, int jobs, Path locks);

  std::optional<Grant> try_take(const Demand& demand);
  void give_back(const Grant& grant);
  void release_idle_gpus();

  bool has_free_core() const { return free_cores_ > 0; }

 private:
  struct GpuSlot {
    Path lock_file;
    Descriptor lock;
    double load = 0;
  };

  std::optional<std::vector<size_t>> claim_gpus(int count, double share);

  bool counts_jobs_;
  int all_cores_;
  int free_cores_;
  std::vector<GpuSlot> gpus_;
};

}  // namespace fp8check
