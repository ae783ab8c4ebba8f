// Starting a run, phase by phase.
#pragma once

#include "harness/cases/manifest.h"
#include "harness/launch/launcher.h"
#include "harness/launch/outcome.h"
#include "harness/launch/stop_signal.h"
#include "harness/launch/worker_pool.h"

namespace fp8check {

struct Executor {
  const Environment& environment;
  const Machine& machine;
  const LaunchOptions& options;
  ForkServer& fork_server;
  const StopSignal* stop = nullptr;
  WorkerPool* workers = nullptr;  // null to start every process cold

  // Before any launch: InputError for a command that cannot be made or found. Returns the reason
  // if the launcher cannot start this run. Throws MissingVariable as templates do.
  std::string vet(const RunSpec& spec) const;

  // Also those for cases that are not run: every trainer inherits the variables that hold them.
  void learn_secrets(const Manifest& manifest, Secrets& secrets) const;
  // Adds the credentials in this run's config, commands and variables.
  void learn_secrets(const RunSpec& spec, Secrets& secrets) const;

  // Blocks until the run has ended, and all its processes with it. `folder` holds no phase yet, and
  // is left marked as unscrubbed.
  RunOutcome execute(const RunSpec& spec, const Path& folder, const std::vector<Gpu>& gpus,
                     const std::shared_ptr<const Secrets>& secrets, OutputWatcher& watcher) const;
};

}  // namespace fp8check
