#include "harness/base/text.h"

#include <fmt/format.h>
#include <fnmatch.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <numeric>

namespace fp8check {
namespace {

template <typename Number>
std::optional<Number> parse_number(std::string_view text) {
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  Number number{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return number;
}

// Insertions, deletions, replacements and swaps of neighbours each cost 1.
size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<size_t> older(b.size() + 1), previous(b.size() + 1), current(b.size() + 1);
  std::iota(current.begin(), current.end(), 0);
  for (size_t i = 1; i <= a.size(); ++i) {
    older.swap(previous);
    previous.swap(current);
    current[0] = i;
    for (size_t j = 1; j <= b.size(); ++j) {
      const size_t replaced = previous[j - 1] + (a[i - 1] == b[j - 1] ? 0 : 1);
      current[j] = std::min({previous[j] + 1, current[j - 1] + 1, replaced});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1]) {
        current[j] = std::min(current[j], older[j - 2] + 1);
      }
    }
  }
  return current[b.size()];
}

// The length of the well-formed UTF-8 character that starts `text`, or 0.
size_t character_length(std::string_view text) {
  const auto byte = [&](size_t i) { return static_cast<unsigned char>(text[i]); };
  if (byte(0) < 0x80) return 1;
  if (byte(0) < 0xC2 || byte(0) > 0xF4) return 0;
  const size_t length = byte(0) < 0xE0 ? 2 : byte(0) < 0xF0 ? 3 : 4;
  if (text.size() < length) return 0;
  uint32_t code = byte(0) & (0x7FU >> length);
  for (size_t i = 1; i < length; ++i) {
    if ((byte(i) & 0xC0U) != 0x80) return 0;
    code = code << 6U | (byte(i) & 0x3FU);
  }
  const uint32_t least = length == 2   ? 0xA0
                         : length == 3 ? 0x800
                                       : 0x10000;  // below 0xA0: controls
  const bool reserved = (code >= 0xD800 && code < 0xE000) || code == 0xFFFE || code == 0xFFFF;
  return code < least || code > 0x10FFFF || reserved ? 0 : length;
}

// The length of the escape sequence that starts `text`: CSI, OSC, or the lone ESC.
size_t escape_length(std::string_view text) {
  if (text.starts_with("\x1b[")) {
    size_t end = 2;
    while (end < text.size() && text[end] >= 0x20 && text[end] < 0x40) ++end;
    return end < text.size() && text[end] >= 0x40 && text[end] < 0x7F ? end + 1 : end;
  }
  if (text.starts_with("\x1b]")) {
    const size_t end = text.find_first_of("\a\n\x1b", 2);
    if (end != std::string_view::npos && text[end] == '\a') return end + 1;
    if (end != std::string_view::npos && text.substr(end, 2) == "\x1b\\") return end + 2;
  }
  return 1;
}

}  // namespace

std::string join(const Strings& parts, std::string_view separator) {
  return fmt::format("{}", fmt::join(parts, separator));
}

Strings split(std::string_view text, char separator) {
  Strings parts;
  for (size_t end = 0; (end = text.find(separator)) != std::string_view::npos;) {
    parts.emplace_back(text.substr(0, end));
    text.remove_prefix(end + 1);
  }
  parts.emplace_back(text);
  return parts;
}

bool replace_all(std::string& text, std::string_view old_part, std::string_view new_part) {
  std::string result;
  size_t from = 0;
  for (size_t at = 0; (at = text.find(old_part, from)) != std::string::npos;) {
    result.append(text, from, at - from).append(new_part);
    from = at + old_part.size();
  }
  if (from > 0) text = result.append(text, from);
  return from > 0;
}

std::string_view trim(std::string_view text) {
  const size_t first = text.find_first_not_of(" \t\r\n");
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(" \t\r\n") - first + 1);
}

std::string lower(std::string_view text) {
  std::string result(text);
  for (char& c : result) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return result;
}

bool matches_any_glob(const Strings& globs, const std::string& text) {
  return std::ranges::any_of(
      globs, [&](const std::string& glob) { return fnmatch(glob.c_str(), text.c_str(), 0) == 0; });
}

std::string_view without_bom(std::string_view text) {
  return text.starts_with("\xEF\xBB\xBF") ? text.substr(3) : text;
}

std::optional<int64_t> parse_integer(std::string_view text) {
  return parse_number<int64_t>(text);
}

std::optional<double> parse_real(std::string_view text) {
  return parse_number<double>(text);
}

std::string with_commas(int64_t number) {
  std::string digits = std::to_string(number);
  for (int at = static_cast<int>(digits.size()) - 3; at > (number < 0 ? 1 : 0); at -= 3) {
    digits.insert(at, ",");
  }
  return digits;
}

std::string counted(int64_t number, std::string_view noun) {
  return fmt::format("{} {}{}", with_commas(number), noun, number == 1 ? "" : "s");
}

std::optional<std::string> nearest(std::string_view word, const Strings& candidates) {
  constexpr size_t kLongestWord = 100;
  if (word.size() > kLongestWord) return std::nullopt;
  std::optional<std::string> best;
  const std::string typed = lower(word);
  // People get the start of a word right, so of two as near, the one that starts alike wins.
  std::pair<size_t, ptrdiff_t> least{std::max<size_t>(1, word.size() / 3) + 1, 0};
  for (const std::string& candidate : candidates) {
    const std::string known = lower(candidate);
    const auto unlike = std::mismatch(typed.begin(), typed.end(), known.begin(), known.end()).first;
    const std::pair distance{edit_distance(typed, known), typed.end() - unlike};
    if (distance < least) {
      best = candidate;
      least = distance;
    }
  }
  return best;
}

std::string suggest(std::string_view word, const Strings& candidates) {
  if (const auto close = nearest(word, candidates)) return "did you mean `" + *close + "`?";
  return candidates.empty() ? "remove it" : "use one of: " + join(candidates, ", ");
}

std::string printable(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    size_t length = character_length(text);
    if (text[0] == '\x1b') {
      length = escape_length(text);
    } else if (length == 0) {
      result += "\uFFFD";
      length = 1;
    } else if (std::iscntrl(static_cast<unsigned char>(text[0])) == 0 || text[0] == '\n' ||
               text[0] == '\t') {
      result += text.substr(0, length);
    }
    text.remove_prefix(length);
  }
  return result;
}

// The runner obeys `::name` after leading space of any script, and `##[name]` anywhere in a line.
std::string inert(std::string_view text) {
  Strings lines = split(printable(text), '\n');
  for (std::string& line : lines) {
    for (size_t at = 0; (at = line.find("##[", at)) != std::string::npos;) line.insert(at + 2, " ");
    const auto first =
        std::find_if(line.begin(), line.end(), [](char c) { return c > ' ' && c <= '~'; });
    const size_t start = first - line.begin();
    if (line.compare(start, 2, "::") == 0) line.insert(start, "> ");
  }
  return join(lines, "\n");
}

std::string clipped(std::string_view text, size_t bytes) {
  if (text.size() <= bytes) return std::string(text);
  while (bytes > 0 && (static_cast<unsigned char>(text[bytes]) & 0xC0U) == 0x80) --bytes;
  return std::string(text.substr(0, bytes)) + "...";
}

std::string shell_quote(std::string_view word) {
  const auto is_safe = [](unsigned char c) {
    return std::isalnum(c) != 0 ||
           std::string_view("_-+=,./:%@").find(static_cast<char>(c)) != std::string_view::npos;
  };
  if (!word.empty() && std::all_of(word.begin(), word.end(), is_safe)) return std::string(word);
  return "'" + join(split(word, '\''), "'\\''") + "'";
}

std::string shell_line(const Strings& words) {
  Strings quoted;
  for (const std::string& word : words) quoted.push_back(shell_quote(word));
  return join(quoted, " ");
}

uint64_t stable_hash(std::string_view text) {
  uint64_t hash = 0xcbf29ce484222325;
  for (const unsigned char c : text) hash = (hash ^ c) * 0x100000001b3;
  hash = (hash ^ (hash >> 32U)) * 0xd6e8feb86659fd93;
  return hash ^ (hash >> 32U);
}

std::string file_name_for(std::string_view text) {
  constexpr size_t kReadablePart = 100;
  std::string name(text.substr(0, kReadablePart));
  for (char& c : name) {
    if (std::isalnum(static_cast<unsigned char>(c)) == 0 && c != '_') c = c == '=' ? '_' : '-';
  }
  return fmt::format("{}-{:012x}", name, stable_hash(text) >> 16U);
}

}  // namespace fp8check
