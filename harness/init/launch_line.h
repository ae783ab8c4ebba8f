// A command that starts a training run, taken apart.
#pragma once

#include "harness/import/flag_rules.h"

namespace fp8check {

struct LaunchLine {
  KeyValues variables;   // the NAME=VALUE in front, as templates
  std::string launcher;  // such as "torchrun"; empty for plain Python
  std::vector<Flag> launcher_flags;
  std::string script;  // a file, or a module
  bool is_module = false;
  std::vector<Flag> flags;
  Strings notes;
  std::string source;  // of the script; empty for a module that is not in the working folder

  // As its launcher's flags state them.
  std::optional<int64_t> ranks() const;
  // Whether the script has one of these texts. `launcher:NAME`, `script:NAME` and `flag:NAME` ask
  // about the command.
  bool mentions(const Node& texts) const;
};

// A secret's value gives way to `{env.NAME}`. InputError where the line runs no Python script.
LaunchLine read_launch_line(const Strings& words);

}  // namespace fp8check
