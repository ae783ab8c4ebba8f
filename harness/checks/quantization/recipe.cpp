#include "harness/checks/quantization/recipe.h"

#include <fmt/format.h>
#include <fnmatch.h>

#include <algorithm>

namespace fp8check {
namespace {

constexpr std::string_view kRuleOwner = "a `recipe` rule";
constexpr std::string_view kRulePage = "docs/checks.md";

std::optional<int64_t> layer_number(const std::string& name) {
  for (const std::string& part : split(name, '.')) {
    if (const auto number = parse_integer(part)) return number;
  }
  return std::nullopt;
}

Strings words_among(const Fields& rule, const char* field, const Strings& allowed) {
  Strings words = rule.texts(field);
  for (const std::string& word : words) {
    if (!is_in(word, allowed)) {
      rule.refuse(fmt::format("`{}` cannot hold `{}`", field, word), suggest(word, allowed));
    }
  }
  return words;
}

const Scaling& scaling_field(const Fields& rule) {
  Strings names;
  for (const Scaling& scaling : scalings()) names.emplace_back(scaling.name);
  return scalings()[std::find(names.begin(), names.end(), rule.choice("scaling", names)) -
                    names.begin()];
}

}  // namespace

Recipe::Recipe(const Json& rules, Location where) : where_(std::move(where)) {
  if (rules.is_array()) {
    for (const Json& rule : rules) add_rule(rule);
  } else if (!rules.is_null()) {
    add_rule(rules);
  }
}

void Recipe::add_rule(const Json& json) {
  const Fields fields(json, kRuleOwner, where_, kRulePage);
  fields.allow_only({"names", "pattern", "from_layer", "to_layer", "scaling", "format", "tile",
                     "columnwise_tile", "power_of_two", "epsilon", "amax_over", "margin", "history",
                     "algorithm", "require", "forbid"});
  Rule rule{json, fields.texts("names")};
  if (fields.has("names") && rule.globs.empty()) rule.globs = {""};
  if (fields.has("pattern")) rule.pattern.emplace(fields.text("pattern"), where_);
  if (fields.has("from_layer") || fields.has("to_layer")) {
    rule.layers = {fields.has("from_layer") ? fields.integer("from_layer", -INT32_MAX) : 0,
                   fields.has("to_layer") ? fields.integer("to_layer", -INT32_MAX) : INT64_MAX};
  }
  Quantization finished(scalings().front());
  apply(json, finished);
  rules_.push_back(std::move(rule));
}

void Recipe::apply(const Json& json, Quantization& quantization) const {
  const Fields rule(json, kRuleOwner, where_, kRulePage);
  if (rule.has("scaling")) quantization.use(scaling_field(rule));
  if (rule.has("format"))
    quantization.format = fp8_format_named(rule.choice("format", {"E4M3", "E5M2"}));
  if (rule.has("tile")) quantization.tile = tile_field(rule, "tile");
  if (rule.has("columnwise_tile"))
    quantization.columnwise_tile = tile_field(rule, "columnwise_tile");
  if (rule.has("power_of_two")) quantization.power_of_two = rule.is_on("power_of_two");
  if (rule.has("epsilon")) quantization.epsilon = rule.number("epsilon");
  if (rule.has("amax_over")) {
    quantization.amax_per_piece = rule.choice("amax_over", {"tensor", "piece"}) == "piece";
  }
  if (rule.has("margin")) quantization.margin = static_cast<int>(rule.integer("margin", -100, 100));
  if (rule.has("history")) quantization.history = rule.integer("history", 1);
  if (rule.has("algorithm")) {
    quantization.most_recent = rule.choice("algorithm", {"max", "most_recent"}) == "most_recent";
  }
  if (rule.has("require")) {
    quantization.require =
        words_among(rule, "require", {"fp8", "fp8_columnwise", "scales", "input", "grad_output"});
  }
  if (rule.has("forbid")) {
    quantization.forbid = words_among(rule, "forbid",
                                      {"fp8", "fp8_columnwise", "activation_fp8", "gradient_fp8",
                                       "activation_fp8_columnwise", "gradient_fp8_columnwise"});
  }
}

bool Recipe::Rule::selects(const std::string& name) const {
  const auto matches = [&](const std::string& glob) {
    return fnmatch(glob.c_str(), name.c_str(), 0) == 0;
  };
  if (!globs.empty() && std::none_of(globs.begin(), globs.end(), matches)) return false;
  if (pattern && !pattern->search(name)) return false;
  if (!layers) return true;
  const std::optional<int64_t> layer = layer_number(name);
  return layer && *layer >= layers->first && *layer <= layers->second;
}

const Quantization& Recipe::of(const std::string& name) {
  const auto [entry, is_new] = known_.try_emplace(name, scalings().front());
  for (const Rule& rule : rules_) {
    if (is_new && rule.selects(name)) apply(rule.fields, entry->second);
  }
  return entry->second;
}

Strings Recipe::idle_requirements(const std::set<std::string>& names) const {
  Strings idle;
  for (const Rule& rule : rules_) {
    const auto selected = [&](const std::string& name) { return rule.selects(name); };
    if (!Fields(rule.fields, kRuleOwner, where_, kRulePage).texts("require").empty() &&
        std::none_of(names.begin(), names.end(), selected)) {
      idle.push_back(dump_json(rule.fields));
    }
  }
  return idle;
}

}  // namespace fp8check
