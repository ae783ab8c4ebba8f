// The optimizers that `update` can replay. Each is a file in algorithms/, and a row in its table.
#pragma once

#include <array>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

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

// The part of a move that depends on the whole matrix.
struct MatrixRule {
  // What one element brings, from the state that UpdateRule::move left.
  std::function<double(double grad, const OptimizerState&)> direction;
  // Replaces the row-major directions by what is added to the masters. Gives the size against which
  // their rounding is measured. Empty where the trainer's rounding is too coarse to be replayed.
  std::function<double(std::vector<double>&, int64_t rows, int64_t columns)> moves;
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
  std::optional<MatrixRule> matrix;  // its moves come on top of `move`
};

using RuleMaker = UpdateRule(const OptimizerSettings&);

struct Algorithm {
  const char* name;  // in `update` lines and manifests
  RuleMaker* rule;
  const char* title;
  const char* companion = nullptr;  // takes the weights that this one leaves
};

// Null for one that we cannot replay.
const Algorithm* algorithm_named(std::string_view name);

}  // namespace fp8check
