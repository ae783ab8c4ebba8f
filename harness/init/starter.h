// `fp8check init -- COMMAND`: a manifest and a case file for the trainer that the command starts.
#pragma once

#include "harness/init/launch_line.h"

namespace fp8check {

struct Starter {
  std::string stack;      // for people, such as "Megatron-LM"
  std::string manifest;   // runners/my-trainer.yaml
  std::string case_file;  // cases/first.yaml
  Strings notes;          // what differs from the command, or is left to the user
};

struct StarterRequest {
  LaunchLine line;
  Path runners;  // the manifest's folder
  Path home;
};

Starter make_starter(const StarterRequest& request);

// One for each stack. Those that may give nothing do so for another stack's command.
std::optional<Starter> megatron_starter(const StarterRequest& request);
std::optional<Starter> shipped_starter(const StarterRequest& request, const std::string& name);
Starter script_starter(const StarterRequest& request);

// The manifest's `cwd` and `command` that start the user's script.
std::string own_command(const StarterRequest& request, const Strings& arguments);
// An axis of presets: each of `alone` by itself, so that a failure is easy to place, and then all
// of the command's together.
std::string layout_matrix(const Strings& alone, const KeyValues& together);

}  // namespace fp8check
