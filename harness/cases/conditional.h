// Parts of a manifest whose value depends on the case.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "harness/cases/text_template.h"

namespace fp8check {

// Words, each with the conditions of the groups that it stands in: a command, or alternatives.
class Words {
 public:
  Words() = default;
  // A word, a list of these, or `{when: ..., <field>: ...}` around them.
  static Words parse(const Node& node, const std::string& field);

  // Those whose conditions hold, in order.
  Strings all(const TemplateScope& scope) const;
  std::optional<std::string> first(const TemplateScope& scope) const;
  // Every word's Template::outline, whatever its conditions.
  Strings outline(const Environment& environment) const;

  void check(const KeyTable& keys) const;
  // In its conditions and placeholders.
  std::set<std::string> names() const;
  const Location& where() const { return where_; }

 private:
  struct Word {
    std::vector<Expression> conditions;
    Template text;

    bool applies(const Scope& scope) const;
  };

  void add(const Node& node, const std::string& field, std::vector<Expression> conditions);

  std::vector<Word> words_;
  Location where_;
};

// Any YAML in which strings are templates, and mappings may have a `when`.
class Structure {
 public:
  Structure() = default;
  static Structure parse(const Node& node);

  // Null where the structure is absent, or its own `when` does not hold.
  Json resolve(const TemplateScope& scope) const { return resolve_node(scope).to_json(); }
  // The same, with each part's place in the file.
  Node resolve_node(const TemplateScope& scope) const;
  // What can be read with no case: as if every `when` held, and with an empty value for each field
  // that holds a template.
  Node without_templates() const;
  void check(const KeyTable& keys) const;
  std::set<std::string> names() const;
  const Location& where() const { return literal_.where; }

 private:
  Expression when_;
  Node literal_;  // or the empty container that `children_` fill
  std::optional<Template> text_;
  std::vector<Structure> children_;
};

// The `set` of a baseline rule, twin rule or phase.
class Overrides {
 public:
  Overrides() = default;
  static Overrides parse(const Node& node, const KeyTable& keys);

  Settings resolve(const TemplateScope& scope, const KeyTable& keys) const;
  Strings keys() const;
  // The names that the value of `key` is made from.
  std::set<std::string> sources_of(const std::string& key) const;
  // These take one of keys(). The value is null where it is a template.
  const Json& literal_of(const std::string& key) const { return entry(key).literal; }
  const Location& place_of(const std::string& key) const { return entry(key).node.key_where; }

 private:
  struct Entry {
    Node node;
    Json literal;
    std::optional<Template> text;
  };

  const Entry& entry(const std::string& key) const;

  std::vector<Entry> entries_;
};

}  // namespace fp8check
