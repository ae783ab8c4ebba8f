// What the rules of a manifest's `recipe` say about each name.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "harness/cases/expectations/recipe_rule.h"
#include "harness/checks/quantization/scaling.h"

namespace fp8check {

class Recipe {
 public:
  explicit Recipe(const std::vector<RecipeRule>& rules) : rules_(rules) {}

  bool empty() const { return rules_.empty(); }
  const Quantization& of(const std::string& name);
  // As "file:line", the rules that have a `require` but select none of these names.
  Strings idle_requirements(const std::set<std::string>& names) const;

 private:
  const std::vector<RecipeRule>& rules_;
  std::map<std::string, Quantization> known_;
};

}  // namespace fp8check
