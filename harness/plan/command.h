// The trainer's command for one process, from the manifest's templates.
#pragma once

#include <optional>

#include "harness/base/environment.h"
#include "harness/base/text.h"
#include "harness/plan/run_spec.h"

namespace fp8check {

// What is known only at launch.
struct LaunchSite {
  Path out;
  Path scratch;
  Path config_file;
  int port = 0;
  std::optional<int> rank;  // absent where one command stands for several ranks

  // The probe reads a copy where it matters whether the trainer itself opens the config.
  Path probe_config_file() const { return config_file.parent_path() / "probe-config.json"; }
};

struct Command {
  Strings arguments;
  Variables variables;  // on top of the harness's own
  Path cwd;
  Strings worker;  // a long-lived process that can run `arguments` warm; empty if there is none
};

// Throws InputError and MissingVariable as templates do.
Command render_command(const RunSpec& spec, const PhaseSpec& phase, const LaunchSite& site,
                       const Environment& environment);

// The content of FP8CHECK_CONFIG.
Json trainer_config(const RunSpec& spec, const PhaseSpec& phase, const LaunchSite& site);

// With "$NAME" for each variable's value, to render a command that is safe to store.
Environment with_hidden_values(Environment environment);

}  // namespace fp8check
