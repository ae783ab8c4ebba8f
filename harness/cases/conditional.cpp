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

// A template's node, with its value in the place of its text.
Node filled_with(Node node, const Json& value) {
  node.text = value.is_boolean() ? dump_json(value) : value_text(value);
  node.quoted = value.is_string();
  return node;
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

Strings Words::outline(const Environment& environment) const {
  Strings result;
  for (const Word& word : words_) result.push_back(word.text.outline(environment));
  return result;
}

void Words::check(const KeyTable& keys) const {
  for (const Word& word : words_) {
    for (const Expression& condition : word.conditions) condition.check(keys);
  }
}

std::set<std::string> Words::names() const {
  std::set<std::string> result;
  for (const Word& word : words_) {
    result.merge(word.text.names());
    for (const Expression& condition : word.conditions) result.merge(condition.names());
  }
  return result;
}

Structure Structure::parse(const Node& written) {
  const Node node = as_typed(written);
  Structure structure;
  structure.literal_ = node;
  if (node.key == "pattern") return structure;
  structure.when_ = Expression::condition_of(node);
  structure.text_ = template_in(node);
  structure.literal_.children.clear();
  for (const Node& child : node.children) {
    if (!node.is_map() || child.key != "when") structure.children_.push_back(parse(child));
  }
  return structure;
}

Node Structure::resolve_node(const TemplateScope& scope) const {
  if (!when_.holds(scope.values)) return {};
  if (text_) return filled_with(literal_, text_->value(scope));
  Node node = literal_;
  for (const Structure& child : children_) {
    if (Node value = child.resolve_node(scope); !value.is_null()) {
      node.children.push_back(std::move(value));
    }
  }
  return node;
}

Node Structure::without_templates() const {
  Node node = literal_;
  for (const Structure& child : children_) node.children.push_back(child.without_templates());
  const auto is_template = [](const Structure& child) { return child.text_.has_value(); };
  if (text_ || (node.is_list() && std::any_of(children_.begin(), children_.end(), is_template))) {
    return {.where = node.where, .key = node.key, .key_where = node.key_where};
  }
  return node;
}

void Structure::check(const KeyTable& keys) const {
  when_.check(keys);
  for (const Structure& child : children_) child.check(keys);
}

std::set<std::string> Structure::names() const {
  std::set<std::string> result = when_.names();
  if (text_) result.merge(text_->names());
  for (const Structure& child : children_) result.merge(child.names());
  return result;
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

const Overrides::Entry& Overrides::entry(const std::string& key) const {
  return *std::ranges::find_if(entries_, [&](const Entry& each) { return each.node.key == key; });
}

Settings Overrides::resolve(const TemplateScope& scope, const KeyTable& keys) const {
  Settings settings;
  for (const Entry& entry : entries_) {
    if (!entry.text) {
      settings.emplace_back(entry.node.key, entry.literal);
      continue;
    }
    const Node filled = filled_with(entry.node, entry.text->value(scope));
    settings.emplace_back(filled.key, keys.read(filled));
  }
  return settings;
}

}  // namespace fp8check
