#include "harness/plan/case_id.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <charconv>

#include "harness/base/text.h"

namespace fp8check {
namespace {

void append_encoded(std::string& id, std::string_view text) {
  for (const unsigned char c : text) {
    if (std::isalnum(c) != 0 || c == '_' || c == '.' || c == '+' || (c == '-' && !id.empty())) {
      id += static_cast<char>(c);
    } else {
      id += fmt::format("%{:02X}", c);
    }
  }
}

std::string decoded(std::string_view text) {
  std::string result;
  for (size_t i = 0; i < text.size(); ++i) {
    unsigned char byte = 0;
    const char* digits = text.data() + i + 1;
    const bool escaped = text[i] == '%' && i + 2 < text.size() &&
                         std::from_chars(digits, digits + 2, byte, 16).ptr == digits + 2;
    result += escaped ? static_cast<char>(byte) : text[i];
    if (escaped) i += 2;
  }
  return result;
}

}  // namespace

std::string format_id(const std::string& stem, const Settings& settings) {
  std::string id;
  append_encoded(id, stem);
  char separator = '/';
  for (const auto& [key, value] : settings) {
    id += std::exchange(separator, ',');
    append_encoded(id, key);
    id += '=';
    append_encoded(id, value_text(value));
  }
  return id;
}

std::pair<std::string, std::string> parse_assignment(const std::string& text,
                                                     const std::string& flag) {
  const size_t equals = text.find('=');
  if (equals == std::string::npos || trim(text.substr(0, equals)).empty()) {
    throw InputError({flag}, fmt::format("`{}` sets no key", text), "write it as KEY=VALUE");
  }
  return {std::string(trim(text.substr(0, equals))), std::string(trim(text.substr(equals + 1)))};
}

ParsedId parse_id(const std::string& id) {
  const size_t equals = id.rfind('=');
  if (equals == std::string::npos) return {decoded(id), {}};
  const size_t slash = id.rfind('/', id.find('='));
  if (slash == std::string::npos) {
    throw InputError({id}, "this id names no case file",
                     "start it with the file's stem, as in smoke/" + id);
  }
  ParsedId parsed{.stem = decoded(id.substr(0, slash))};
  for (const std::string& part : split(id.substr(slash + 1), ',')) {
    const auto [key, value] = parse_assignment(part, id);
    const std::string name = decoded(key);
    if (std::any_of(parsed.settings.begin(), parsed.settings.end(),
                    [&](const auto& earlier) { return earlier.first == name; })) {
      throw InputError({id}, fmt::format("`{}` is set twice", name), "keep one of them");
    }
    parsed.settings.emplace_back(name, decoded(value));
  }
  return parsed;
}

}  // namespace fp8check
