#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace fp8check {

using Strings = std::vector<std::string>;

template <typename Value, typename Range>
bool is_in(const Value& value, const Range& range) {
  return std::find(std::begin(range), std::end(range), value) != std::end(range);
}

std::string join(const Strings& parts, std::string_view separator);
// Keeps empty parts: "a,,b" has three.
Strings split(std::string_view text, char separator);
// Returns whether there was any.
bool replace_all(std::string& text, std::string_view old_part, std::string_view new_part);
std::string_view trim(std::string_view text);
std::string lower(std::string_view text);
std::string_view without_bom(std::string_view text);
// `*` also matches dots and slashes.
bool matches_any_glob(const Strings& globs, const std::string& text);

// The whole text as a number, whatever the locale.
std::optional<int64_t> parse_integer(std::string_view text);
std::optional<double> parse_real(std::string_view text);

// 16384 gives "16,384".
std::string with_commas(int64_t number);
// (1, "case") gives "1 case"; (2000, "case") gives "2,000 cases".
std::string counted(int64_t number, std::string_view noun);

// The candidate that `word` most likely misspells, if any is close.
std::optional<std::string> nearest(std::string_view word, const Strings& candidates);
// A remedy: "did you mean `x`?", or else the list of candidates.
std::string suggest(std::string_view word, const Strings& candidates);

// Valid UTF-8 with no terminal escapes and no control characters but newline and tab.
std::string printable(std::string_view text);
// As printable, and nothing that a GitHub runner takes for a command: for all that we print.
std::string inert(std::string_view text);
// The longest start of `text` within `bytes`, in whole characters, with "..." where it was cut.
std::string clipped(std::string_view text, size_t bytes);
// One word for a POSIX shell; unchanged where it needs no quotes.
std::string shell_quote(std::string_view word);
std::string shell_line(const Strings& words);

// FNV-1a with a final mix. Stored names depend on it, so it never changes.
uint64_t stable_hash(std::string_view text);
// A short file name that starts like `text` and is distinct for distinct texts.
std::string file_name_for(std::string_view text);

}  // namespace fp8check
