#include "harness/cases/yaml.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cmath>

#include "harness/cases/config.h"

namespace fp8check {
namespace {

[[noreturn]] void refuse_node(const Node& node, std::string_view wanted, std::string remedy = "") {
  const std::string found = node.is_scalar() ? "`" + node.text.substr(0, 80) + "`"
                            : node.is_list() ? "a list"
                            : node.is_map()  ? "a mapping"
                                             : "empty";
  const std::string subject = node.key.empty() ? "this" : "`" + node.key + "`";
  if (remedy.empty()) remedy = fmt::format("write {} here", wanted);
  throw InputError(node.where, fmt::format("{} must be {}, but is {}", subject, wanted, found),
                   remedy);
}

// Decimal, and YAML 1.2's 0x and 0o.
std::optional<int64_t> yaml_integer(std::string_view text) {
  const int base = text.starts_with("0x") ? 16 : text.starts_with("0o") ? 8 : 10;
  if (base == 10) return parse_integer(text);
  int64_t number = 0;
  const char* end = text.data() + text.size();
  const auto result = std::from_chars(text.data() + 2, end, number, base);
  if (result.ec != std::errc() || result.ptr != end) return std::nullopt;
  return number;
}

std::optional<double> finite_real(std::string_view text) {
  const auto number = parse_real(text);
  return number && std::isfinite(*number) ? number : std::nullopt;
}

// "1_000", as Python and YAML 1.1 allow it.
std::string bare_digits(std::string_view text) {
  std::string digits(trim(text));
  std::erase(digits, '_');
  return digits;
}

}  // namespace

const Node* Node::find(std::string_view name) const {
  for (const Node& entry : entries()) {
    if (entry.key == name) return entry.is_null() ? nullptr : &entry;
  }
  return nullptr;
}

const Node& Node::at(std::string_view name) const {
  if (const Node* found = find(name)) return *found;
  throw InputError(where, fmt::format("`{}` is missing here", name),
                   fmt::format("add `{}:`", name));
}

const std::string& Node::scalar() const {
  if (is_scalar()) return text;
  refuse_node(*this, "a single value",
              is_map() ? "if this is text that starts with `{`, put it in quotes" : "");
}

bool Node::as_switch() const {
  const auto value = parse_switch(trim(scalar()));
  if (!value && text != "0" && text != "1") refuse_node(*this, "`on` or `off`");
  return value.value_or(text == "1");
}

int64_t Node::as_integer() const {
  const std::string digits = bare_digits(scalar());
  if (const auto number = yaml_integer(digits)) return *number;
  constexpr double kLargestExact = 9e15;
  const auto real = finite_real(digits);
  if (!real || *real != std::floor(*real) || std::abs(*real) > kLargestExact) {
    refuse_node(*this, "a whole number");
  }
  return static_cast<int64_t>(*real);
}

double Node::as_real() const {
  const auto number = finite_real(bare_digits(scalar()));
  if (!number) refuse_node(*this, "a number");
  return *number;
}

const std::vector<Node>& Node::entries() const {
  if (!is_map() && !is_null()) refuse_node(*this, "a mapping", "write it as `key: value` lines");
  return children;
}

std::vector<Node> Node::items() const {
  if (!is_list() && !is_null()) return {*this};
  std::vector<Node> result = children;
  for (Node& item : result) {
    item.key = key;
    item.key_where = key_where;
  }
  return result;
}

Strings Node::scalars() const {
  Strings texts;
  for (const Node& item : items()) texts.push_back(item.scalar());
  return texts;
}

void Node::allow_only(const Strings& allowed, std::string_view owner) const {
  Problems problems;
  for (const Node& entry : entries()) {
    if (entry.key.starts_with("x-") || is_in(entry.key, allowed)) {
      continue;
    }
    // In {reason: a, b} the comma ends the text, and `b` becomes a key with no value.
    const bool cut_text = entry.is_null() && !nearest(entry.key, allowed);
    problems.add(
        entry.key_where, fmt::format("unknown key `{}` in {}", entry.key, owner),
        (cut_text ? "quote text that holds a comma, or " : "") + suggest(entry.key, allowed));
  }
  problems.throw_if_any();
}

Json Node::to_json() const {
  if (is_null()) return nullptr;
  if (!is_scalar()) {
    Json container = is_list() ? Json::array() : Json::object();
    for (const Node& child : children) {
      (is_list() ? container.emplace_back() : container[child.key]) = child.to_json();
    }
    return container;
  }
  if (quoted) return text;
  if (text == "true" || text == "True" || text == "TRUE") return true;
  if (text == "false" || text == "False" || text == "FALSE") return false;
  if (const auto number = yaml_integer(text)) return *number;
  if (const auto number = finite_real(text)) return *number;
  return text;
}

Node scalar_node(std::string text, Location where) {
  return {.kind = Node::Kind::kScalar, .where = std::move(where), .text = std::move(text)};
}

}  // namespace fp8check
