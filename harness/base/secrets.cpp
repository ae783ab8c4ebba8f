#include "harness/base/secrets.h"

#include <algorithm>
#include <array>
#include <limits>

#include "harness/base/text.h"

namespace fp8check {

bool names_a_secret(std::string_view name) {
  constexpr std::array<std::string_view, 9> kEndings{"token",       "secret",     "password",
                                                     "passwd",      "passphrase", "credential",
                                                     "credentials", "key",        "auth"};
  const Strings words = split(lower(name), '_');
  return std::any_of(words.begin(), words.end(), [&](const std::string& word) {
    return std::any_of(kEndings.begin(), kEndings.end(),
                       [&](std::string_view ending) { return word.ends_with(ending); });
  });
}

Secrets::Secrets(const Environment& environment) {
  // Short values, numbers and paths are no credentials, and replacing them would damage logs.
  constexpr size_t kShortestSecret = 8;
  for (const auto& [name, value] : environment.variables) {
    if (names_a_secret(name) && value.size() >= kShortestSecret && !value.starts_with('/') &&
        !parse_real(value)) {
      values_[name] = value;
    }
  }
}

std::string Secrets::scrub(std::string text) const {
  for (const auto& [name, value] : values_) replace_all(text, value, "$" + name);
  return text;
}

void Secrets::scrub_file(const Path& path) const {
  if (values_.empty()) return;
  const std::string content = read_tail(path, std::numeric_limits<size_t>::max());
  if (const std::string clean = scrub(content); clean != content) write_file(path, clean);
}

}  // namespace fp8check
