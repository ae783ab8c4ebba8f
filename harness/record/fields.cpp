#include "harness/record/fields.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "harness/cases/config.h"

namespace fp8check {
namespace {

constexpr size_t kMostDimensions = 8;
constexpr int64_t kMostElements = int64_t{1} << 48U;

std::optional<double> number_or_quoted(const Json& value) {
  if (value.is_string()) return parse_real(trim(value.get_ref<const std::string&>()));
  return number_from_json(value);
}

std::optional<int64_t> whole_number(const Json& value, int64_t least, int64_t most) {
  const std::optional<double> number = number_or_quoted(value);
  if (!number || *number != std::floor(*number) || *number < static_cast<double>(least) ||
      *number > static_cast<double>(most)) {
    return std::nullopt;
  }
  return static_cast<int64_t>(*number);
}

std::string with_quoted_non_finite(std::string_view line) {
  std::string text;
  bool in_string = false;
  for (size_t i = 0; i < line.size(); ++i) {
    const std::string_view rest = line.substr(i);
    const size_t word = rest.starts_with("NaN")         ? 3
                        : rest.starts_with("Infinity")  ? 8
                        : rest.starts_with("-Infinity") ? 9
                                                        : 0;
    if (!in_string && word > 0) {
      text += fmt::format("\"{}\"", rest.substr(0, word));
      i += word - 1;
      continue;
    }
    text += line[i];
    if (line[i] == '"') in_string = !in_string;
    if (line[i] == '\\' && i + 1 < line.size()) text += line[++i];
  }
  return text;
}

}  // namespace

Json parse_python_json(std::string_view text, const Location& where) {
  const bool bare = text.find("NaN") != text.npos || text.find("Infinity") != text.npos;
  return bare ? parse_json(with_quoted_non_finite(text), where) : parse_json(text, where);
}

Fields::Fields(const Json& object, std::string_view owner, const Location& where,
               std::string_view page)
    : object_(object), owner_(owner), where_(where), page_(page) {
  if (!object.is_object()) refuse(fmt::format("{} must be a mapping of fields", owner));
}

const Json* Fields::find(const char* name) const {
  const auto field = object_.find(name);
  return field == object_.end() || field->is_null() ? nullptr : &*field;
}

const Json& Fields::at(const char* name) const {
  const Json* value = find(name);
  if (value == nullptr) refuse(fmt::format("{} has no `{}`", owner_, name));
  return *value;
}

std::string Fields::text(const char* name) const {
  const Json& value = at(name);
  if (!value.is_string()) refuse_value(name, value, "text");
  return value.get<std::string>();
}

std::string Fields::text(const char* name, std::string_view otherwise) const {
  return has(name) ? text(name) : std::string(otherwise);
}

std::string Fields::choice(const char* name, const Strings& choices) const {
  const std::string word = text(name);
  for (const std::string& candidate : choices) {
    if (lower(candidate) == lower(word)) return candidate;
  }
  refuse(fmt::format("`{}` of {} cannot be `{}`", name, owner_, word), suggest(word, choices));
}

Strings Fields::texts(const char* name) const {
  const Json* value = find(name);
  if (value == nullptr) return {};
  if (!value->is_array()) return {text(name)};
  Strings items;
  for (const Json& item : *value) {
    if (!item.is_string()) refuse_value(name, *value, "a list of texts");
    items.push_back(item.get<std::string>());
  }
  return items;
}

int64_t Fields::integer(const char* name, int64_t least, int64_t most) const {
  const std::optional<int64_t> number = whole_number(at(name), least, most);
  if (!number) {
    refuse_value(name, at(name),
                 fmt::format("a whole number from {} to {}", least, with_commas(most)));
  }
  return *number;
}

double Fields::number_in(const Json& value, std::string_view name) const {
  const std::optional<double> number = number_or_quoted(value);
  if (!number) refuse_value(name, value, "a number");
  return *number;
}

bool Fields::is_on(const char* name) const {
  const std::optional<bool> on = parse_switch(value_text(at(name)));
  if (!on) refuse_value(name, at(name), "on or off");
  return *on;
}

Extents Fields::extents(const char* name) const {
  const Json& value = at(name);
  constexpr std::string_view kWanted = "a list of up to 8 sizes, with at most 2^48 elements in all";
  if (!value.is_array() || value.size() > kMostDimensions) refuse_value(name, value, kWanted);
  Extents sizes;
  int64_t room = kMostElements;
  for (const Json& item : value) {
    const std::optional<int64_t> size = whole_number(item, 0, room);
    if (!size) refuse_value(name, value, kWanted);
    sizes.push_back(*size);
    room /= std::max<int64_t>(*size, 1);
  }
  return sizes;
}

const Json::object_t& Fields::object(const char* name) const {
  static const Json::object_t none;
  const Json* value = find(name);
  if (value == nullptr) return none;
  if (!value->is_object()) refuse_value(name, *value, "a mapping");
  return value->get_ref<const Json::object_t&>();
}

void Fields::allow_only(const Strings& allowed) const {
  for (const auto& [name, value] : object_.get_ref<const Json::object_t&>()) {
    if (!is_in(name, allowed)) {
      refuse(fmt::format("{} has no field `{}`", owner_, name), suggest(name, allowed));
    }
  }
}

void Fields::refuse(const std::string& cause, const std::string& remedy) const {
  throw InputError(where_, cause, remedy.empty() ? fmt::format("see {}", page_) : remedy);
}

void Fields::refuse_value(std::string_view name, const Json& value, std::string_view wanted) const {
  constexpr size_t kLongestValue = 80;
  refuse(fmt::format("`{}` of {} must be {}, not {}", name, owner_, wanted,
                     dump_json(value).substr(0, kLongestValue)));
}

int64_t product(const Extents& extents) {
  return std::accumulate(extents.begin(), extents.end(), int64_t{1}, std::multiplies<>());
}

std::string extents_text(const Extents& extents) {
  return fmt::format("[{}]", fmt::join(extents, ", "));
}

}  // namespace fp8check
