// A manifest's `tolerance`: how far two runs may differ. See docs/checks.md.
#pragma once

#include <map>
#include <set>
#include <string>

#include "harness/cases/yaml.h"

namespace fp8check {

// A share of the loss that tells nothing: an untrained model is closer than that.
constexpr double kUselessLossLimit = 0.5;

// The three terms add up. For a tensor, both shares are of its size.
struct Limit {
  double of_value = 0;
  double absolute = 0;
  double of_largest = 0;  // a metric's largest value over the run

  double share() const { return of_value + of_largest; }
};

struct Tolerances {
  bool ignores(const std::string& name) const;
  // Whether `default` says what holds for all other names.
  bool covers_all() const { return stated.contains("default") || ignored.contains("default"); }

  // Both by metric_name(), so that a trainer's own spelling serves too. No name is in both.
  std::map<std::string, Limit> stated;
  std::set<std::string> ignored;
  bool repeatable = true;  // `bitwise: off` says that two runs of one case differ
};

// A mapping, a list of them, or one value for `default`. InputError at the offending field, also
// for a limit that is too wide to tell anything.
Tolerances parse_tolerances(const Node& node);

// Our name for a trainer's field or tag: "lm loss" is "loss", and "grad-norm" is "grad_norm".
std::string metric_name(std::string_view theirs);

}  // namespace fp8check
