// A manifest's `recipe`: rules that say how each tensor must be quantized. See docs/checks.md.
#pragma once

#include <array>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "harness/base/regex.h"
#include "harness/cases/yaml.h"

namespace fp8check {

// Who shares an amax.
enum class AmaxOver : uint8_t {
  kTensor,  // every holder of the tensor or tile
  kPiece,   // each piece or `group` has its own; delayed scaling still reduces over all ranks
  kRanks,   // as kPiece, and delayed scaling reduces over the `ranks` that a `scales` line states
};

// What is absent stays as the earlier rules left it.
struct RecipeRule {
  bool selects(const std::string& name) const;

  Location where;

  std::optional<Strings> globs;
  std::shared_ptr<const Regex> pattern;
  std::optional<int> from_layer;
  std::optional<int> to_layer;

  std::optional<std::string> scaling;  // one of scaling_names()
  std::optional<std::string> format;   // as the record spells it
  std::optional<std::array<int64_t, 2>> tile;
  std::optional<std::array<int64_t, 2>> columnwise_tile;
  std::optional<bool> power_of_two;
  std::optional<double> epsilon;
  std::optional<bool> hadamard;
  std::optional<bool> stochastic;
  std::optional<AmaxOver> amax_over;
  std::optional<int> local_experts;
  std::optional<int> margin;
  std::optional<int> history;
  std::optional<bool> most_recent;
  std::optional<Strings> require;
  std::optional<Strings> forbid;
};

// A rule, or a list of them. InputError at the offending field.
std::vector<RecipeRule> parse_recipe(const Node& node);

// Each has its formula in checks/quantization.
Strings scaling_names();

}  // namespace fp8check
