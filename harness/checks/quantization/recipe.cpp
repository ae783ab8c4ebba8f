#include "harness/checks/quantization/recipe.h"

#include <fmt/format.h>

#include <algorithm>

namespace fp8check {
namespace {

const Scaling& scaling_named(const std::string& name) {
  for (const Scaling& scaling : scalings()) {
    if (scaling.name == name) return scaling;
  }
  throw std::logic_error("the scaling " + name + " has no formula");
}

void apply_rule(const RecipeRule& rule, Quantization& quantization) {
  if (rule.scaling) quantization.use(scaling_named(*rule.scaling));
  if (rule.format) quantization.format = code_format_named(*rule.format);
  if (rule.tile) quantization.tile = *rule.tile;
  if (rule.columnwise_tile) quantization.columnwise_tile = rule.columnwise_tile;
  if (rule.power_of_two) quantization.power_of_two = *rule.power_of_two;
  if (rule.epsilon) quantization.epsilon = *rule.epsilon;
  if (rule.hadamard) quantization.hadamard = *rule.hadamard;
  if (rule.stochastic) quantization.stochastic = *rule.stochastic;
  if (rule.amax_over) quantization.amax_over = *rule.amax_over;
  if (rule.local_experts) quantization.local_experts = *rule.local_experts;
  if (rule.margin) quantization.margin = *rule.margin;
  if (rule.history) quantization.history = *rule.history;
  if (rule.most_recent) quantization.most_recent = *rule.most_recent;
  if (rule.require) quantization.require = *rule.require;
  if (rule.forbid) quantization.forbid = *rule.forbid;
}

}  // namespace

const Quantization& Recipe::of(const std::string& name) {
  const auto [entry, is_new] = known_.try_emplace(name, scalings().front());
  for (const RecipeRule& rule : rules_) {
    if (is_new && rule.selects(name)) apply_rule(rule, entry->second);
  }
  return entry->second;
}

Strings Recipe::idle_requirements(const std::set<std::string>& names) const {
  Strings idle;
  for (const RecipeRule& rule : rules_) {
    const auto selected = [&](const std::string& name) { return rule.selects(name); };
    if (rule.require && !rule.require->empty() &&
        std::none_of(names.begin(), names.end(), selected)) {
      idle.push_back(fmt::format("{}:{}", rule.where.file, rule.where.line));
    }
  }
  return idle;
}

}  // namespace fp8check
