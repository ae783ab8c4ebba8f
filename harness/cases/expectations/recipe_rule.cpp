#include "harness/cases/expectations/recipe_rule.h"

#include <algorithm>

#include "harness/cases/expectations/field_table.h"

namespace fp8check {
namespace {

std::array<int64_t, 2> tile_of(const Node& node) {
  const std::vector<Node> sizes = node.items();
  if (sizes.size() != 2) {
    throw InputError(node.where, fmt::format("`{}` must be [rows, cols]", node.key),
                     "write two sizes, where 0 is the whole extent");
  }
  return {integer_of(sizes[0], 0), integer_of(sizes[1], 0)};
}

Strings choices_of(const Node& node, const Strings& choices) {
  Strings words;
  for (const Node& item : node.items()) words.push_back(choice_of(item, choices));
  return words;
}

constexpr FieldRow<RecipeRule> kRecipeFields[]{
    {"names", [](const Node& node, auto& rule) { rule.globs = node.scalars(); }},
    {"pattern",
     [](const Node& node, auto& rule) {
       rule.pattern = std::make_shared<const Regex>(node.scalar(), node.where);
     }},
    {"from_layer",
     [](const Node& node, auto& rule) { rule.from_layer = integer_of(node, -INT32_MAX); }},
    {"to_layer",
     [](const Node& node, auto& rule) { rule.to_layer = integer_of(node, -INT32_MAX); }},
    {"scaling",
     [](const Node& node, auto& rule) { rule.scaling = choice_of(node, scaling_names()); }},
    {"format",
     [](const Node& node, auto& rule) {
       rule.format = choice_of(node, {"E4M3", "E5M2", "E2M1"});
     }},
    {"tile", [](const Node& node, auto& rule) { rule.tile = tile_of(node); }},
    {"columnwise_tile", [](const Node& node, auto& rule) { rule.columnwise_tile = tile_of(node); }},
    {"power_of_two", [](const Node& node, auto& rule) { rule.power_of_two = node.as_switch(); }},
    {"epsilon", [](const Node& node, auto& rule) { rule.epsilon = node.as_real(); }},
    {"hadamard", [](const Node& node, auto& rule) { rule.hadamard = node.as_switch(); }},
    {"stochastic", [](const Node& node, auto& rule) { rule.stochastic = node.as_switch(); }},
    {"amax_over",
     [](const Node& node, auto& rule) {
       const std::string word = choice_of(node, {"tensor", "piece", "ranks"});
       rule.amax_over = word == "tensor"  ? AmaxOver::kTensor
                        : word == "piece" ? AmaxOver::kPiece
                                          : AmaxOver::kRanks;
     }},
    {"local_experts",
     [](const Node& node, auto& rule) { rule.local_experts = integer_of(node, 0); }},
    {"margin", [](const Node& node, auto& rule) { rule.margin = integer_of(node, -127, 127); }},
    {"history", [](const Node& node, auto& rule) { rule.history = integer_of(node, 1); }},
    {"algorithm",
     [](const Node& node, auto& rule) {
       rule.most_recent = choice_of(node, {"max", "most_recent"}) == "most_recent";
     }},
    {"require",
     [](const Node& node, auto& rule) {
       rule.require = choices_of(node, {"fp8", "fp8_columnwise", "scales", "input", "grad_output"});
     }},
    {"forbid",
     [](const Node& node, auto& rule) {
       rule.forbid = choices_of(node, {"fp8", "fp8_columnwise", "activation_fp8", "gradient_fp8",
                                       "activation_fp8_columnwise", "gradient_fp8_columnwise"});
     }},
};

std::optional<int64_t> layer_number(const std::string& name) {
  for (const std::string& part : split(name, '.')) {
    if (const auto number = parse_integer(part)) return number;
  }
  return std::nullopt;
}

}  // namespace

bool RecipeRule::selects(const std::string& name) const {
  if (globs && !matches_any_glob(*globs, name)) return false;
  if (pattern && !pattern->search(name)) return false;
  if (!from_layer && !to_layer) return true;
  const std::optional<int64_t> layer = layer_number(name);
  return layer && *layer >= from_layer.value_or(0) && *layer <= to_layer.value_or(INT32_MAX);
}

std::vector<RecipeRule> parse_recipe(const Node& node) {
  std::vector<RecipeRule> rules;
  Problems problems;
  for (const Node& mapping : node.items()) {
    RecipeRule& rule = rules.emplace_back(RecipeRule{mapping.where});
    read_fields<RecipeRule>(mapping, kRecipeFields, "a `recipe` rule", rule, problems);
  }
  problems.throw_if_any();
  return rules;
}

Strings scaling_names() {
  return {"any", "none", "delayed", "current", "block", "mxfp8", "nvfp4", "torchao", "rowwise"};
}

}  // namespace fp8check
