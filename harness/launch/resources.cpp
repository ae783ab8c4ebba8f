#include "harness/launch/resources.h"

#include <algorithm>
#include <numeric>

#include "harness/launch/locks.h"

namespace fp8check {
namespace {

constexpr double kRoundingOfShares = 1e-6;

}  // namespace

Resources::Resources(const Machine& machine, int jobs, Path locks)
    : counts_jobs_(jobs > 0), all_cores_(jobs > 0 ? jobs : machine.cores), free_cores_(all_cores_) {
  locks /= "gpu-";
  for (const Gpu& gpu : machine.gpus) gpus_.push_back({locks.string() + file_name_for(gpu.uuid)});
}

std::optional<std::vector<size_t>> Resources::claim_gpus(int count, double share) {
  std::vector<size_t> order(gpus_.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(),
                   [&](size_t a, size_t b) { return gpus_[a].load < gpus_[b].load; });
  std::vector<size_t> chosen;
  std::vector<size_t> newly_locked;
  for (const size_t index : order) {
    GpuSlot& gpu = gpus_[index];
    if (std::ssize(chosen) == count || gpu.load + share > 1 + kRoundingOfShares) break;
    if (!gpu.lock && (gpu.lock = try_lock(gpu.lock_file))) newly_locked.push_back(index);
    if (gpu.lock) chosen.push_back(index);
  }
  if (std::ssize(chosen) < count) {
    // Holding some while waiting for the rest could deadlock with another process that does the
    // same.
    for (const size_t index : newly_locked) gpus_[index].lock.close();
    return std::nullopt;
  }
  std::sort(chosen.begin(), chosen.end());
  return chosen;
}

std::optional<Grant> Resources::try_take(const Demand& demand) {
  Grant grant{.cores = counts_jobs_ ? 1 : std::min(demand.cores, all_cores_),
              .gpu_share = 1.0 / demand.runs_per_gpu};
  if (grant.cores > free_cores_) return std::nullopt;
  auto gpus = claim_gpus(demand.gpus, grant.gpu_share);
  if (!gpus) return std::nullopt;
  grant.gpus = std::move(*gpus);
  free_cores_ -= grant.cores;
  for (const size_t index : grant.gpus) gpus_[index].load += grant.gpu_share;
  return grant;
}

void Resources::give_back(const Grant& grant) {
  free_cores_ += grant.cores;
  for (const size_t index : grant.gpus) gpus_[index].load -= grant.gpu_share;
}

void Resources::release_idle_gpus() {
  for (GpuSlot& gpu : gpus_) {
    if (gpu.load < kRoundingOfShares) gpu.lock.close();
  }
}

}  // namespace fp8check
