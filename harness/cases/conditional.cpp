#include "harness/cases/conditional.h"

#include <algorithm>

namespace fp8check {
namespace {

std::optional<Template> template_in(const Node& node) {
  if (!node.is_scalar() || node.text.find('{') == std::string::npos) return std::nullopt;
  return Template::parse(node);
}

// YAML reads an unquoted {tp} as a mapping with one key and no value.
bool is_unquoted_placeholder(const Node& node) {
  return node.is_map() && node.children.size() == 1 && node.children[0].is_null() &&
         node.children[0].key_where.line == node.where.line &&
         node.children[0].key_where.column > node.where.column;
}

Node as_typed(const Node& node) {
  if (!is_unquoted_placeholder(node)) return node;
  Node text = scalar_node("{" + node.children[0].key + "}", node.where);
  text.key = node.key;
  text.key_where = node.key_where;
  return text;
}

}  // namespace

Words Words::parse(const Node& node, const std::string& field) {
  Words words;
  words.where_ = node.where;
  words.add(node, field, {});
  return words;
}

void Words::add(const Node& node, const std::string& field, std::vector<Expression> conditions) {
  if (node.is_list()) {
    for (const Node& item : node.children) add(item, field, conditions);
  } else if (node.is_map() && !is_unquoted_placeholder(node)) {
    node.allow_only({"when", field}, "a conditional value");
    conditions.push_back(Expression::condition_of(node));
    add(node.at(field), field, std::move(conditions));
  } else {
    words_.push_back({std::move(conditions), Template::parse(as_typed(node))});
  }
}

bool Words::Word::applies(const Scope& scope) const {
  return std::all_of(conditions.begin(), conditions.end(),
                     [&](const Expression& condition) { return condition.holds(scope); });
}

Strings Words::all(const TemplateScope& scope) const {
  Strings result;
  for (const Word& word : words_) {
    if (word.applies(scope.values)) result.push_back(word.text.render(scope));
  }
  return result;
}

std::optional<std::string> Words::first(const TemplateScope& scope) const {
  for (const Word& word : words_) {
    if (word.applies(scope.values)) return word.text.render(scope);
  }
  return std::nullopt;
}

void Words::check(const KeyTable& keys) const {
  for (const Word& word : words_) {
    for (const Expression& condition : word.conditions) condition.check(keys);
  }
}

Structure Structure::parse(const Node& written) {
  const Node node = as_typed(written);
  Structure structure;
  structure.key_ = node.key;
  structure.when_ = Expression::condition_of(node);
  if (node.key == "pattern" || node.children.empty()) {
    structure.literal_ = node.to_json();
    if (node.key != "pattern") structure.text_ = template_in(node);
    return structure;
  }
  structure.literal_ = node.is_map() ? Json::object() : Json::array();
  for (const Node& child : node.children) {
    if (!node.is_map() || child.key != "when") structure.children_.push_back(parse(child));
  }
  return structure;
}

Json Structure::resolve(const TemplateScope& scope) const {
  if (!when_.holds(scope.values)) return nullptr;
  if (text_) return text_->value(scope);
  Json result = literal_;
  for (const Structure& child : children_) {
    Json value = child.resolve(scope);
    if (value.is_null()) continue;
    (result.is_array() ? result.emplace_back() : result[child.key_]) = std::move(value);
  }
  return result;
}

void Structure::check(const KeyTable& keys) const {
  when_.check(keys);
  for (const Structure& child : children_) child.check(keys);
}

Overrides Overrides::parse(const Node& node, const KeyTable& keys) {
  Overrides overrides;
  Problems problems;
  for (const Node& written : node.entries()) {
    problems.attempt([&] {
      Entry entry{.node = as_typed(written)};
      entry.text = template_in(entry.node);
      if (!entry.text) entry.literal = keys.read(entry.node);
      overrides.entries_.push_back(std::move(entry));
    });
  }
  problems.throw_if_any();
  return overrides;
}

Strings Overrides::keys() const {
  Strings names;
  for (const Entry& entry : entries_) names.push_back(entry.node.key);
  return names;
}

std::set<std::string> Overrides::sources_of(const std::string& key) const {
  for (const Entry& entry : entries_) {
    if (entry.node.key == key && entry.text) return entry.text->names();
  }
  return {};
}

Settings Overrides::resolve(const TemplateScope& scope, const KeyTable& keys) const {
  Settings settings;
  for (const Entry& entry : entries_) {
    if (!entry.text) {
      settings.emplace_back(entry.node.key, entry.literal);
      continue;
    }
    const Json value = entry.text->value(scope);
    Node filled = entry.node;
    filled.text = value.is_boolean() ? dump_json(value) : value_text(value);
    filled.quoted = value.is_string();
    settings.emplace_back(filled.key, keys.read(filled));
  }
  return settings;
}

}  // namespace fp8check
