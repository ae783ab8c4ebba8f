#include <fmt/format.h>

#include "harness/launch/launcher.h"

namespace fp8check {
namespace {

// Runs as each task, and gives it torchrun's variables from Slurm's. A task with a GPU of its own
// sees only that one, as device 0. Node names need not resolve, so the master goes by its address.
// Tasks for each node are written like "2(x3),1".
constexpr const char* kSlurmTask = R"sh(set -e
export RANK=$SLURM_PROCID WORLD_SIZE=$SLURM_NTASKS LOCAL_RANK=$SLURM_LOCALID GROUP_RANK=$SLURM_NODEID
export ROLE_RANK=$RANK ROLE_WORLD_SIZE=$WORLD_SIZE GROUP_WORLD_SIZE=$SLURM_STEP_NUM_NODES
LOCAL_WORLD_SIZE=$(echo "$SLURM_STEP_TASKS_PER_NODE" | tr , '\n' |
  awk -F '[(x)]+' -v node="$SLURM_NODEID" '(nodes += (NF > 1 ? $2 : 1)) > node { print $1; exit }')
case $CUDA_VISIBLE_DEVICES in *,* | '') ;; *) LOCAL_RANK=0 ;; esac
first=$(scontrol show hostnames "$SLURM_STEP_NODELIST" | head -n 1)
MASTER_ADDR=$(scontrol show node "$first" | sed -n 's/.*NodeAddr=\([^ ]*\).*/\1/p')
export LOCAL_WORLD_SIZE MASTER_ADDR="${MASTER_ADDR:?scontrol gave no address for the first node}"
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
  // Under any other job name, Lightning takes Slurm's one task for all ranks and starts no others.
  const Strings task = once ? Strings{"env", "SLURM_JOB_NAME=interactive"}
                            : Strings{"sh", "-c", kSlurmTask, "fp8check-task"};
  srun.insert(srun.end(), task.begin(), task.end());
  command.arguments.insert(command.arguments.begin(), srun.begin(), srun.end());
  command.worker.clear();
  return {{.name = "srun",
           .command = command,
           .rendezvous = {{"MASTER_PORT", std::to_string(request.site.port)}}}};
}

}  // namespace fp8check
