#include "harness/cases/text_template.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>

namespace fp8check {
namespace {

template <typename Map>
Strings names_in(const Map& map) {
  Strings names;
  for (const auto& [name, unused] : map) names.push_back(name);
  return names;
}

std::string spell_through(const ValueMaps& maps, const std::string& name, const Json& value,
                          const Location& where) {
  const auto map = maps.find(name);
  if (map == maps.end()) {
    throw InputError(where, fmt::format("unknown map `{}`", name), suggest(name, names_in(maps)));
  }
  const std::string text = value_text(value);
  if (const auto found = map->second.find(text); found != map->second.end()) return found->second;
  for (const auto& [from, to] : map->second) {
    if (parse_switch(from) && parse_switch(from) == parse_switch(text)) return to;
  }
  throw InputError(where, fmt::format("the map `{}` has no entry for `{}`", name, text),
                   "add one under `maps`, or guard this argument with `when`");
}

}  // namespace

ValueMaps read_value_maps(const Node* node) {
  ValueMaps maps = {
      {"true_false", {{"on", "true"}, {"off", "false"}}},
      {"True_False", {{"on", "True"}, {"off", "False"}}},
      {"on_off", {{"on", "on"}, {"off", "off"}}},
      {"1_0", {{"on", "1"}, {"off", "0"}}},
  };
  if (node == nullptr) return maps;
  for (const Node& map : node->entries()) {
    maps[map.key].clear();
    for (const Node& entry : map.entries()) maps[map.key][entry.key] = entry.scalar();
  }
  return maps;
}

bool Template::parse_placeholder(std::string_view inside, const Location& where, Part& part) {
  if (inside.find_first_of(" \n'\"") == 0) return false;
  if (inside.starts_with("env.")) {
    part.variable = inside.substr(4);
    return true;
  }
  const size_t bar = inside.rfind('|');
  try {
    part.expression = Expression::parse(std::string(inside.substr(0, bar)), where);
  } catch (const InputError&) {
    return false;  // braces of the trainer's own, as in a dictionary or an awk program
  }
  if (bar != std::string_view::npos) part.map = trim(inside.substr(bar + 1));
  const std::set<std::string> names = part.expression.names();  // {2} and {1..3} have no key
  return std::any_of(names.begin(), names.end(), [](const std::string& name) {
    return std::isalpha(static_cast<unsigned char>(name[0])) != 0 || name[0] == '_';
  });
}

Template Template::parse(const Node& node) {
  Template result;
  result.where_ = node.where;
  const std::string_view text = node.scalar();
  for (size_t at = 0; at < text.size();) {
    const bool doubled = text.substr(at).starts_with("{{");
    const size_t start = at + (doubled ? 2 : 1);
    const size_t end = text[at] == '{' ? text.find_first_of("{}", start) : std::string_view::npos;
    const bool closed =
        end != std::string_view::npos && text.substr(end).starts_with(doubled ? "}}" : "}");
    Part part;
    if (!closed || (at > 0 && text[at - 1] == '$' && !doubled) ||
        !parse_placeholder(text.substr(start, end - start), node.where, part)) {
      result.tail_ += text[at++];
    } else if (doubled) {
      result.tail_ += text.substr(start - 1, end - start + 2);
      at = end + 2;
    } else {
      part.text = std::exchange(result.tail_, "");
      result.parts_.push_back(std::move(part));
      at = end + 1;
    }
  }
  return result;
}

std::set<std::string> Template::names() const {
  std::set<std::string> result;
  for (const Part& part : parts_) result.merge(part.expression.names());
  return result;
}

Json Template::fill(const Part& part, const TemplateScope& scope) const {
  if (!part.variable.empty()) {
    if (scope.environment == nullptr) {
      throw InputError(where_, "`{env." + part.variable + "}` cannot be used here",
                       "use it in `command`, `env` or `cwd`");
    }
    const auto value = scope.environment->get(part.variable);
    if (!value) throw MissingVariable(part.variable);
    return *value;
  }
  const std::string& name = part.expression.text();
  if (part.expression.names() == std::set{name} && scope.values.find(name) == nullptr) {
    const auto close =
        nearest(name, names_in(scope.values.config.get_ref<const Json::object_t&>()));
    throw InputError(where_, fmt::format("`{{{}}}` names no key of the case", name),
                     close ? fmt::format("did you mean `{{{}}}`?", *close)
                           : fmt::format("set `{0}` in the case's `config`, or write `{{{{{0}}}}}` "
                                         "for literal braces",
                                         name));
  }
  Json value = part.expression.evaluate(scope.values);
  if (part.map.empty()) return value;
  return spell_through(scope.maps, part.map, value, where_);
}

std::string Template::join_parts(const TemplateScope& scope, bool allow_booleans) const {
  std::string text;
  for (const Part& part : parts_) {
    const Json value = fill(part, scope);
    if (value.is_boolean() && !allow_booleans) {
      const std::string& name = part.expression.text();
      throw InputError(
          where_, fmt::format("`{{{}}}` is a boolean, and trainers spell those differently", name),
          fmt::format("state the spelling, as in `{{{0}|true_false}}` or `{{{0}|1_0}}`, or add the "
                      "argument with `when: {0}`",
                      name));
    }
    text += part.text + value_text(value);
  }
  return text + tail_;
}

std::string Template::render(const TemplateScope& scope) const {
  return join_parts(scope, false);
}

std::string Template::describe(const TemplateScope& scope) const {
  return join_parts(scope, true);
}

std::string Template::outline(const Environment& environment) const {
  std::string text;
  for (const Part& part : parts_) text += part.text + environment.get(part.variable).value_or("{}");
  return text + tail_;
}

Json Template::value(const TemplateScope& scope) const {
  const bool lone = parts_.size() == 1 && parts_[0].text.empty() && tail_.empty();
  return lone ? fill(parts_[0], scope) : Json(describe(scope));
}

}  // namespace fp8check
