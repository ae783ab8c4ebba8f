// Launchers turn a phase into the processes that this machine starts. A new one is a file with a
// function like those below, and a row in launcher.cpp.
#pragma once

#include <optional>
#include <vector>

#include "harness/plan/command.h"
#include "harness/plan/machine.h"

namespace fp8check {

struct LaunchOptions {
  std::string launcher = "local";
  Strings arguments;  // added to the launcher's own
  Strings hosts;      // for torchrun: one agent on each
  Strings prefix;     // in front of every process, such as a container's or ssh's command
};

struct LaunchRequest {
  const RunSpec& spec;
  const PhaseSpec& phase;
  LaunchSite site;
  std::vector<Gpu> gpus;  // of this machine, for this run
  const LaunchOptions& options;
  const Environment& environment;
  bool to_store = false;  // `{env.X}` then gives "$X"

  Command command(std::optional<int> rank) const;
};

struct LaunchedProcess {
  std::string name;  // of its log
  std::optional<int> rank;
  Command command;
  // Differ from run to run, so a warm worker gets them with each request and not at its start.
  Variables rendezvous;
  std::string host = "localhost";
  bool is_srun = false;
};

std::vector<LaunchedProcess> launch_locally(const LaunchRequest& request);
std::vector<LaunchedProcess> launch_with_torchrun(const LaunchRequest& request);
std::vector<LaunchedProcess> launch_with_slurm(const LaunchRequest& request);

// A phase that the chosen launcher cannot start; what() says why.
class CannotLaunch : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

Strings launcher_names();
// By the chosen launcher, behind the prefix.
std::vector<LaunchedProcess> processes_for(const LaunchRequest& request);
bool places_remotely(const LaunchOptions& options);

// `{host}` in the prefix is the host. `{command}` is the command as one shell line, for ssh;
// without it, the command's words follow.
Strings behind_prefix(const Strings& prefix, const std::string& host, const Strings& command);

// "a,b,c" for CUDA_VISIBLE_DEVICES.
std::string visible_devices(const std::vector<Gpu>& gpus);

}  // namespace fp8check
