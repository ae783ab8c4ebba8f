#include <fmt/format.h>

#include <algorithm>

#include "harness/launch/launcher.h"

namespace fp8check {
namespace {

// The most hosts over which the ranks divide evenly.
int node_count(int ranks, const Strings& hosts) {
  int nodes = std::clamp(static_cast<int>(hosts.size()), 1, ranks);
  while (ranks % nodes != 0) --nodes;
  return nodes;
}

void require_launchable(const LaunchRequest& request) {
  if (request.phase.starts_own_ranks) {
    throw CannotLaunch(
        fmt::format("with the transport {} this trainer starts its own ranks, so torchrun cannot",
                    request.spec.transport));
  }
  if (!request.gpus.empty() && std::ssize(request.gpus) < request.phase.ranks) {
    throw CannotLaunch("torchrun needs a GPU for each rank; --launcher local lets ranks share one");
  }
  const auto is_elsewhere = [](const std::string& host) {
    return host != "localhost" && !host.starts_with("127.");
  };
  const Strings& hosts = request.options.hosts;
  if (request.options.prefix.empty() && std::any_of(hosts.begin(), hosts.end(), is_elsewhere)) {
    throw InputError({"--hosts"}, "nothing says how to reach the other hosts",
                     "add --prefix 'ssh -tt {host} {command}'");
  }
}

}  // namespace

std::vector<LaunchedProcess> launch_with_torchrun(const LaunchRequest& request) {
  require_launchable(request);
  const LaunchOptions& options = request.options;
  const Strings hosts = options.hosts.empty() ? Strings{"127.0.0.1"} : options.hosts;
  const int nodes = node_count(request.phase.ranks, hosts);
  std::vector<LaunchedProcess> agents;
  for (int node = 0; node < nodes; ++node) {
    Command command = request.command(std::nullopt);
    Strings agent{request.environment.python(),
                  "-m",
                  "torch.distributed.run",
                  fmt::format("--nnodes={}", nodes),
                  fmt::format("--node-rank={}", node),
                  fmt::format("--nproc-per-node={}", request.phase.ranks / nodes),
                  fmt::format("--master-addr={}", hosts.front()),
                  fmt::format("--master-port={}", request.site.port),
                  "--max-restarts=0",
                  "--no-python"};
    agent.insert(agent.end(), options.arguments.begin(), options.arguments.end());
    // torchrun would take a trainer's `--log` for a short form of its own flags, and `$$` for `$`.
    agent.emplace_back("--");
    for (std::string& word : command.arguments) replace_all(word, "$$", "$$$$");
    command.arguments.insert(command.arguments.begin(), agent.begin(), agent.end());
    command.worker.clear();
    if (options.hosts.empty() || request.spec.device == "cpu") {
      command.variables.emplace("CUDA_VISIBLE_DEVICES", visible_devices(request.gpus));
    }
    agents.push_back(
        {.name = fmt::format("node-{}", node), .command = command, .host = hosts[node]});
  }
  return agents;
}

}  // namespace fp8check
