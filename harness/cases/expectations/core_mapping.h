// A manifest's `reference`: how the core repeats a run of this trainer.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "harness/base/regex.h"
#include "harness/cases/yaml.h"

namespace fp8check {

struct CoreMapping {
  struct Name {
    Regex pattern;
    std::string core;  // `<group>` stands for what that group of the pattern matched
  };

  // By the first rule whose pattern is found in `name`.
  std::optional<std::string> core_name(const std::string& name) const;

  Location where;
  Strings obstacles;  // this case's keys that the core cannot express
  Node config;        // in the core's keys
  std::vector<Name> names;
};

// Absent for an empty node.
std::optional<CoreMapping> parse_core_mapping(const Node& node);

}  // namespace fp8check
