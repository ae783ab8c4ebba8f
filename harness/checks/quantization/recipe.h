// A manifest's `recipe`: rules that say how each tensor must be quantized. See docs/checks.md.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "harness/checks/quantization/scaling.h"
#include "harness/record/regex.h"

namespace fp8check {

class Recipe {
 public:
  // InputError at `where` for a rule that makes no sense.
  Recipe(const Json& rules, Location where);

  bool empty() const { return rules_.empty(); }
  const Quantization& of(const std::string& name);
  // As JSON text, the rules that have a `require` but select none of these names.
  Strings idle_requirements(const std::set<std::string>& names) const;

 private:
  struct Rule {
    Json fields;
    Strings globs;
    std::optional<Regex> pattern;
    std::optional<std::pair<int64_t, int64_t>> layers;

    bool selects(const std::string& name) const;
  };

  void add_rule(const Json& json);
  void apply(const Json& json, Quantization& quantization) const;

  Location where_;
  std::vector<Rule> rules_;
  std::map<std::string, Quantization> known_;
};

}  // namespace fp8check
