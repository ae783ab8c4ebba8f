// A manifest's `optimizer`: what the requested config implies of it. See docs/checks.md.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "harness/cases/yaml.h"

namespace fp8check {

// Only what the manifest states is here.
struct StatedOptimizer {
  std::optional<std::string> algorithm;
  std::map<std::string, double> settings;  // by their names in `update` lines; a switch is 0 or 1
  std::optional<bool> decays_vectors;
  std::optional<double> clip;  // 0: none
  Strings also_changed;        // globs: weights that the trainer also changes outside its optimizer
  Strings trains;              // globs: weights whose gradient cannot be zero at every step
  std::optional<Strings> matrices;  // globs: under Muon, the matrices that are not left to AdamW
  bool has_rule = false;  // `trains` alone says nothing of the update; `{}` is AdamW's defaults
  int restart_after = 0;  // the step after which the state starts from zero again; 0: none
};

// A mapping, or a list of them in which a later field replaces an earlier one. Absent where there
// is no mapping. InputError at the offending field.
std::optional<StatedOptimizer> parse_optimizer(const Node& node);

}  // namespace fp8check
