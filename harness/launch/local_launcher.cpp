#include <fmt/format.h>

#include "harness/launch/launcher.h"

namespace fp8check {
namespace {

// torchrun's, for a job on one node.
Variables rank_variables(int rank, int ranks) {
  const std::string own = std::to_string(rank);
  const std::string all = std::to_string(ranks);
  return {{"RANK", own},
          {"LOCAL_RANK", own},
          {"ROLE_RANK", own},
          {"GROUP_RANK", "0"},
          {"WORLD_SIZE", all},
          {"LOCAL_WORLD_SIZE", all},
          {"ROLE_WORLD_SIZE", all},
          {"GROUP_WORLD_SIZE", "1"}};
}

// NCCL refuses two ranks on one GPU of one host, so each rank poses as a host of its own.
void share_gpu(LaunchedProcess& process, int rank, const std::vector<Gpu>& gpus) {
  process.command.variables["CUDA_VISIBLE_DEVICES"] = gpus[rank % gpus.size()].uuid;
  process.rendezvous.merge(Variables{{"NCCL_HOSTID", fmt::format("fp8check-rank-{}", rank)},
                                     {"NCCL_SOCKET_IFNAME", "lo"},
                                     {"NCCL_IB_DISABLE", "1"},
                                     {"NCCL_NVLS_ENABLE", "0"}});
  process.rendezvous["LOCAL_RANK"] = "0";
  process.rendezvous["LOCAL_WORLD_SIZE"] = "1";
}

LaunchedProcess local_process(const LaunchRequest& request, std::optional<int> rank) {
  const int ranks = request.phase.ranks;
  LaunchedProcess process{.name = rank ? fmt::format("rank-{}", *rank) : "all-ranks",
                          .rank = rank,
                          .command = request.command(rank),
                          .rendezvous = rank ? rank_variables(*rank, ranks) : Variables()};
  process.rendezvous.merge(
      Variables{{"MASTER_ADDR", "127.0.0.1"}, {"MASTER_PORT", std::to_string(request.site.port)}});
  process.command.variables.emplace("CUDA_VISIBLE_DEVICES", visible_devices(request.gpus));
  if (rank && !request.gpus.empty() && std::ssize(request.gpus) < ranks) {
    share_gpu(process, *rank, request.gpus);
  }
  return process;
}

}  // namespace

std::vector<LaunchedProcess> launch_locally(const LaunchRequest& request) {
  if (request.phase.starts_own_ranks) return {local_process(request, std::nullopt)};
  std::vector<LaunchedProcess> processes;
  processes.reserve(request.phase.ranks);
  for (int rank = 0; rank < request.phase.ranks; ++rank) {
    processes.push_back(local_process(request, rank));
  }
  return processes;
}

}  // namespace fp8check
