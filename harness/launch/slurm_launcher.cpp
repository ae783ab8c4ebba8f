#include <fmt/format.h>

#include "harness/launch/launcher.h"

namespace fp8check {
namespace {

// Runs as each task, and gives it torchrun's variables from Slurm's. A task with a GPU of its own
// sees only that one, as device 0. Node names need not resolve, so the master goes by its address.
constexpr const char* kSlurmTask = R"sh(set -e
export RANK=$SLURM_PROCID WORLD_SIZE=$SLURM_NTASKS LOCAL_RANK=$SLURM_LOCALID GROUP_RANK=$SLURM_NODEID
export LOCAL_WORLD_SIZE=$(( (SLURM_NTASKS + SLURM_STEP_NUM_NODES - 1) / SLURM_STEP_NUM_NODES ))
export ROLE_RANK=$RANK ROLE_WORLD_SIZE=$WORLD_SIZE
case $CUDA_VISIBLE_DEVICES in *,* | '') ;; *) LOCAL_RANK=0 ;; esac
first=$(scontrol show hostnames "$SLURM_STEP_NODELIST" | head -n 1)
MASTER_ADDR=$(scontrol show node "$first" | sed -n 's/.*NodeAddr=\([^ ]*\).*/\1/p')
export MASTER_ADDR
exec "$@")sh";

}  // namespace

std::vector<LaunchedProcess> launch_with_slurm(const LaunchRequest& request) {
  const bool once = request.phase.starts_own_ranks;
  const int ranks = request.phase.ranks;
  Command command = request.command(std::nullopt);
  Strings srun{"srun",
               fmt::format("--ntasks={}", once ? 1 : ranks),
               "--job-name=fp8check",
               "--kill-on-bad-exit=1",
               "--label",
               "--export=ALL"};
  if (request.spec.device == "cuda") {
    srun.push_back(fmt::format("--gpus={}", std::min(request.spec.gpus, ranks)));
  }
  srun.insert(srun.end(), request.options.arguments.begin(), request.options.arguments.end());
  if (!once) srun.insert(srun.end(), {"sh", "-c", kSlurmTask, "fp8check-task"});
  command.arguments.insert(command.arguments.begin(), srun.begin(), srun.end());
  command.worker.clear();
  return {{.name = "srun",
           .command = command,
           .rendezvous = {{"MASTER_PORT", std::to_string(request.site.port)},
                          {"FP8CHECK_RANKS", std::to_string(ranks)}}}};
}

}  // namespace fp8check
