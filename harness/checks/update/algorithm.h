// The optimizers that `update` can replay. Each is a file in algorithms/, and a row in its table.
#pragma once

#include <array>
#include <functional>
#include <map>
#include <string>

#include "harness/base/text.h"

namespace fp8check {

// What an optimizer keeps for one element. It starts from zero.
using OptimizerState = std::array<double, 3>;

// One group's settings in one step.
struct OptimizerSettings {
  double get(const std::string& name, double otherwise) const {
    const auto found = values.find(name);
    return found != values.end() ? found->second : otherwise;
  }
  bool is_on(const std::string& name) const { return get(name, 0) != 0; }

  const std::map<std::string, double>& values;
  double lr;
  int64_t count;  // of updates before this one
};

// An algorithm with its settings.
struct UpdateRule {
  // The columns and roles that hold the entries of OptimizerState.
  Strings state;
  // Advances the state, and gives what is added to the master.
  std::function<double(double master, double grad, OptimizerState&)> move;
  // Whether the trainer must keep the count of updates, as for a bias correction.
  bool keeps_count = false;
  // By how much the rounding of a setting can grow, such as that of beta in 1 - beta.
  double amplification = 1;
};

using RuleMaker = UpdateRule(const OptimizerSettings&);

struct Algorithm {
  const char* name;  // in `update` lines and manifests
  RuleMaker* rule;
  const char* title;
};

// Null for one that we cannot replay.
const Algorithm* algorithm_named(std::string_view name);

}  // namespace fp8check
