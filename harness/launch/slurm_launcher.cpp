#include <fmt/format.h>

#include <algorithm>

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

// The user's flags for srun, which are written for the widest run.
class SrunFlags {
 public:
  SrunFlags(Strings words, const Environment& environment)
      : words_(std::move(words)), environment_(environment) {}

  // Removes a flag and gives its value, or else that of the variable which srun would read.
  std::string take(const Strings& names, const char* variable = "") {
    std::string value = environment_.get(variable).value_or("");
    for (auto word = words_.begin(); word != words_.end();) {
      const auto starts_it = [&](const std::string& name) {
        return word->starts_with(name.size() == 2 ? name : name + "=");
      };
      if (is_in(*word, names) && word + 1 != words_.end()) {
        value = *(word + 1);
        word = words_.erase(word, word + 2);
      } else if (const auto name = std::ranges::find_if(names, starts_it); name != names.end()) {
        value = word->substr(name->size() + (name->size() == 2 ? 0 : 1));
        word = words_.erase(word);
      } else {
        ++word;
      }
    }
    return value;
  }

  const Strings& rest() const { return words_; }

 private:
  Strings words_;
  const Environment& environment_;
};

// "h100:8" or "8".
struct GpuCount {
  explicit GpuCount(const std::string& text) : type(text.substr(0, text.rfind(':') + 1)) {
    count = static_cast<int>(parse_integer(text.substr(type.size())).value_or(0));
  }

  std::string type;  // with its colon
  int count = 0;
};

int divided_up(int total, int parts) {
  return (total + parts - 1) / parts;
}

// Slurm refuses --gpus that is no multiple of --gpus-per-node, and more nodes than GPUs. So the
// counts that the user states are taken as the most, and each run asks for its own share of them.
Strings size_flags(const LaunchRequest& request) {
  const bool once = request.phase.starts_own_ranks;
  const int tasks = once ? 1 : request.phase.ranks;
  SrunFlags flags(request.options.arguments, request.environment);
  Strings words{fmt::format("--ntasks={}", tasks)};
  if (request.spec.device != "cuda") {
    words.insert(words.end(), flags.rest().begin(), flags.rest().end());
    return words;
  }
  const int gpus = std::min(request.spec.gpus, request.phase.ranks);
  const GpuCount total(flags.take({"--gpus", "-G"}, "SLURM_GPUS"));
  GpuCount of_node(flags.take({"--gpus-per-node"}, "SLURM_GPUS_PER_NODE"));
  Strings resources = split(flags.take({"--gres"}, "SLURM_GRES"), ',');
  const auto gres = std::ranges::find_if(resources, [](const std::string& entry) {
    return entry.starts_with("gpu:") || entry.starts_with("gres/gpu:");
  });
  if (gres != resources.end()) of_node = GpuCount(gres->substr(gres->find(':') + 1));
  const int64_t most_tasks =
      parse_integer(flags.take({"--ntasks-per-node"}, "SLURM_NTASKS_PER_NODE")).value_or(0);
  const int64_t stated_nodes =
      parse_integer(split(flags.take({"--nodes", "-N"}), '-').front()).value_or(0);

  int nodes = static_cast<int>(std::min<int64_t>(stated_nodes, std::min(tasks, gpus)));
  if (of_node.count > 0 || most_tasks > 0) {
    nodes = std::max(of_node.count > 0 ? divided_up(gpus, of_node.count) : 1,
                     most_tasks > 0 ? divided_up(tasks, static_cast<int>(most_tasks)) : 1);
  }
  if (nodes > tasks) {
    throw CannotLaunch(fmt::format(
        "this trainer starts its own ranks, on one node, and a node has {} of the {} that it needs",
        of_node.count, counted(gpus, "GPU")));
  }
  if (nodes > 0) {
    words.push_back(fmt::format("--nodes={}", nodes));
    words.push_back(fmt::format("--ntasks-per-node={}", divided_up(tasks, nodes)));
  }
  if (of_node.count > 0) {
    const std::string share = fmt::format("{}{}", of_node.type, divided_up(gpus, nodes));
    if (gres != resources.end()) {
      *gres = "gpu:" + share;
    } else {
      words.push_back("--gpus-per-node=" + share);
    }
    words.push_back(fmt::format("--gpus={}{}", of_node.type, nodes * divided_up(gpus, nodes)));
  } else {
    words.push_back(fmt::format("--gpus={}{}", total.type, gpus));
  }
  if (!resources.front().empty()) words.push_back("--gres=" + join(resources, ","));
  words.insert(words.end(), flags.rest().begin(), flags.rest().end());
  return words;
}

}  // namespace

std::vector<LaunchedProcess> launch_with_slurm(const LaunchRequest& request) {
  const bool once = request.phase.starts_own_ranks;
  Command command = request.command(std::nullopt);
  Strings srun{"srun", "--job-name=fp8check", "--kill-on-bad-exit=1", "--label", "--export=ALL"};
  std::ranges::copy(size_flags(request), std::back_inserter(srun));
  // Under any other job name, Lightning takes Slurm's one task for all ranks and starts no others.
  const Strings task = once ? Strings{"env", "SLURM_JOB_NAME=interactive"}
                            : Strings{"sh", "-c", kSlurmTask, "fp8check-task"};
  srun.insert(srun.end(), task.begin(), task.end());
  command.arguments.insert(command.arguments.begin(), srun.begin(), srun.end());
  command.worker.clear();
  return {{.name = "srun",
           .command = command,
           .rendezvous = {{"MASTER_PORT", std::to_string(request.site.port)}},
           .is_srun = true}};
}

}  // namespace fp8check
