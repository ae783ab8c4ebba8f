#include "harness/launch/launcher.h"

#include <algorithm>
#include <array>

namespace fp8check {
namespace {

struct Launcher {
  std::string_view name;
  std::vector<LaunchedProcess> (*launch)(const LaunchRequest&);
  bool schedules;  // it finds the machines itself
};

constexpr std::array kLaunchers{
    Launcher{"local", launch_locally, false},
    Launcher{"torchrun", launch_with_torchrun, false},
    Launcher{"slurm", launch_with_slurm, true},
};

const Launcher& launcher_named(const std::string& name) {
  for (const Launcher& launcher : kLaunchers) {
    if (launcher.name == name) return launcher;
  }
  throw InputError({"--launcher"}, "unknown launcher `" + name + "`",
                   suggest(name, launcher_names()));
}

// What a trainer gets under every launcher. torchrun replaces those that are its own.
void add_common_variables(LaunchedProcess& process, const LaunchRequest& request) {
  for (const char* name :
       {"OMP_NUM_THREADS", "TORCH_NCCL_ASYNC_ERROR_HANDLING", "PYTHONUNBUFFERED"}) {
    if (!request.environment.get(name)) process.command.variables.emplace(name, "1");
  }
  process.rendezvous.emplace("FP8CHECK_RANKS", std::to_string(request.phase.ranks));
  if (request.phase.starts_own_ranks) return;
  process.rendezvous.insert(
      {{"ROLE_NAME", "default"},
       {"TORCHELASTIC_RESTART_COUNT", "0"},
       {"TORCHELASTIC_MAX_RESTARTS", "0"},
       {"TORCHELASTIC_RUN_ID", "fp8check-" + std::to_string(request.site.port)},
       {"TORCHELASTIC_USE_AGENT_STORE", "False"}});
}

// A container or a remote shell inherits neither our variables nor our folder, so `env` sets them.
void put_behind_prefix(LaunchedProcess& process, const Strings& prefix) {
  Command& command = process.command;
  Strings inner{"env", "-C", command.cwd.string()};
  for (const Variables* variables : {&process.rendezvous, &command.variables}) {
    for (const auto& [name, value] : *variables) inner.emplace_back(name + "=").append(value);
  }
  inner.insert(inner.end(), command.arguments.begin(), command.arguments.end());
  command.arguments = behind_prefix(prefix, process.host, inner);
  command.cwd = std::filesystem::current_path();
  command.worker.clear();
}

}  // namespace

Command LaunchRequest::command(std::optional<int> rank) const {
  LaunchSite here = site;
  here.rank = rank;
  return render_command(spec, phase, here,
                        to_store ? with_hidden_values(environment) : environment);
}

Strings launcher_names() {
  Strings names;
  for (const Launcher& launcher : kLaunchers) names.emplace_back(launcher.name);
  return names;
}

std::vector<LaunchedProcess> processes_for(const LaunchRequest& request) {
  std::vector<LaunchedProcess> processes = launcher_named(request.options.launcher).launch(request);
  for (LaunchedProcess& process : processes) {
    add_common_variables(process, request);
    if (!request.options.prefix.empty()) put_behind_prefix(process, request.options.prefix);
  }
  return processes;
}

bool places_remotely(const LaunchOptions& options) {
  return launcher_named(options.launcher).schedules || !options.hosts.empty();
}

Strings behind_prefix(const Strings& prefix, const std::string& host, const Strings& command) {
  Strings words = prefix;
  bool quoted = false;
  for (std::string& word : words) {
    replace_all(word, "{host}", host);
    quoted = replace_all(word, "{command}", shell_line(command)) || quoted;
  }
  if (!quoted) words.insert(words.end(), command.begin(), command.end());
  return words;
}

std::string visible_devices(const std::vector<Gpu>& gpus) {
  Strings uuids;
  for (const Gpu& gpu : gpus) uuids.push_back(gpu.uuid);
  return join(uuids, ",");
}

}  // namespace fp8check
