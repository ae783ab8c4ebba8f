// Text with `{placeholders}`; see docs/trainers.md.
#pragma once

#include <map>
#include <stdexcept>
#include <string>
#include <vector>

#include "harness/base/environment.h"
#include "harness/cases/expression.h"

namespace fp8check {

// By name, each from a value's text to the trainer's spelling of it.
using ValueMaps = std::map<std::string, std::map<std::string, std::string>>;

// The built-in maps, and those of a manifest's `maps`.
ValueMaps read_value_maps(const Node* node);

struct TemplateScope {
  Scope values;
  const ValueMaps& maps;
  const Environment* environment = nullptr;  // null where `{env.X}` has no place
};

// `{env.X}` with no such variable: the case cannot run here, but the manifest is not wrong.
class MissingVariable : public std::runtime_error {
 public:
  explicit MissingVariable(const std::string& name)
      : std::runtime_error("the environment variable " + name + " is not set") {}
};

class Template {
 public:
  Template() = default;
  static Template parse(const Node& node);

  // For a trainer to read: a boolean with no map is refused.
  std::string render(const TemplateScope& scope) const;
  // For a person to read.
  std::string describe(const TemplateScope& scope) const;
  // As describe, but a lone placeholder keeps its value's type.
  Json value(const TemplateScope& scope) const;

  // With no case: `{env.X}` is filled in, and any other placeholder is `{}`.
  std::string outline(const Environment& environment) const;

  std::set<std::string> names() const;
  const Location& where() const { return where_; }

 private:
  struct Part {
    std::string text;      // stands before the placeholder
    std::string variable;  // of `{env.X}`
    Expression expression;
    std::string map;
  };

  static bool parse_placeholder(std::string_view inside, const Location& where, Part& part);
  Json fill(const Part& part, const TemplateScope& scope) const;
  std::string join_parts(const TemplateScope& scope, bool allow_booleans) const;

  std::vector<Part> parts_;
  std::string tail_;
  Location where_;
};

}  // namespace fp8check
