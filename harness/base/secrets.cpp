#include "harness/base/secrets.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cstring>
#include <set>

namespace fp8check {
namespace {

constexpr size_t kShortestPassword = 4;
constexpr size_t kShortestPhrase = 8;  // from here on, a value does not occur by chance
constexpr size_t kLongestSpelling = size_t{16} << 10U;
constexpr size_t kLongestUser = 1024;  // with the password, in an address
constexpr std::string_view kUnnamed = "***";

bool is_alphanumeric(char c) {
  return std::isalnum(static_cast<unsigned char>(c)) != 0;
}

bool is_decimal_digit(char c) {
  return c >= '0' && c <= '9';
}

size_t find_bytes(std::string_view text, std::string_view part, size_t from) {
  const void* found = memmem(text.data() + from, text.size() - from, part.data(), part.size());
  return found == nullptr ? text.npos : static_cast<const char*>(found) - text.data();
}

// ---- Which names and values are credentials

enum class Hint { kNone, kPossible, kSure };

// "--wandb.apiKey" gives wandb, api and key.
Strings words_of_name(std::string_view name) {
  std::string spaced;
  for (size_t i = 0; i < name.size(); ++i) {
    if (i > 0 && name[i] >= 'A' && name[i] <= 'Z' && name[i - 1] >= 'a') spaced += ' ';
    spaced += is_alphanumeric(name[i]) ? name[i] : ' ';
  }
  Strings words = split(lower(spaced), ' ');
  std::erase(words, "");
  return words;
}

Hint hint_of_word(const std::string& word, std::string_view before) {
  const auto ends_in = [&](std::initializer_list<std::string_view> endings) {
    return std::ranges::any_of(endings, [&](std::string_view end) { return word.ends_with(end); });
  };
  const auto follows = [&](std::initializer_list<std::string_view> others) {
    return is_in(before, others);
  };
  if (word == "token" && follows({"bos", "eos", "eod", "pad", "unk", "sep", "cls", "mask", "per"}))
    return Hint::kNone;
  if (ends_in({"token", "secret", "password", "passwd", "passphrase", "credential", "credentials",
               "apikey"}) ||
      word == "pat" || (ends_in({"pass"}) && !ends_in({"bypass", "compass"})) ||
      ((word == "pwd" || word == "pw") && !before.empty()) ||
      (word == "key" && follows({"api", "access", "secret", "private", "license"}))) {
    return Hint::kSure;
  }
  return ends_in({"key", "auth", "authorization", "secrets", "creds", "cookie", "webhook", "jwt",
                  "signature"}) ||
                 word == "sig"
             ? Hint::kPossible
             : Hint::kNone;
}

// Only the last word is sure: TOKEN_FILE may well hold a path.
Hint hint_of(std::string_view name) {
  const Strings words = words_of_name(name);
  for (size_t i = words.size(); i-- > 0;) {
    const Hint hint = hint_of_word(words[i], i > 0 ? words[i - 1] : "");
    if (hint != Hint::kNone) return i + 1 == words.size() ? hint : Hint::kPossible;
  }
  return Hint::kNone;
}

// Whether it has a run of at least `length` letters and digits mixed, or a very long one of either.
bool looks_random(std::string_view value, size_t length) {
  constexpr size_t kLongerThanAnyWord = 20;
  size_t run = 0;
  size_t digits = 0;
  for (const char c : value) {
    run = is_alphanumeric(c) ? run + 1 : 0;
    digits = run == 0 ? 0 : digits + (is_decimal_digit(c) ? 1 : 0);
    if (run >= kLongerThanAnyWord || (run >= length && digits > 0 && digits < run)) return true;
  }
  return false;
}

// One key in 64 starts with a slash, so the file system decides.
bool names_a_file(std::string_view value, bool sure) {
  if (!value.starts_with('/')) return false;
  std::error_code unknown;
  return std::filesystem::exists(sure ? value : value.substr(0, value.find('/', 1)), unknown);
}

// ---- How programs escape a value

std::string json_escaped(const std::string& value, bool ascii) {
  const std::string quoted = Json(value).dump(-1, ' ', ascii, Json::error_handler_t::replace);
  return quoted.substr(1, quoted.size() - 2);
}

std::string percent_encoded(std::string_view value, std::string_view kept, bool capitals) {
  std::string text;
  for (const char c : value) {
    const auto byte = static_cast<unsigned char>(c);
    text += is_alphanumeric(c) || is_in(c, kept) ? std::string(1, c)
            : capitals                           ? fmt::format("%{:02X}", byte)
                                                 : fmt::format("%{:02x}", byte);
  }
  return text;
}

std::string percent_decoded(std::string_view value) {
  std::string text;
  for (size_t i = 0; i < value.size(); ++i) {
    const std::string digits(value.substr(i + 1, 2));
    char* end = nullptr;
    const auto byte = static_cast<char>(std::strtol(digits.c_str(), &end, 16));
    const bool escaped = value[i] == '%' && end == digits.c_str() + 2;
    text += escaped ? byte : value[i];
    if (escaped) i += 2;
  }
  return text;
}

std::string replaced(std::string text, std::string_view old_part, std::string_view new_part) {
  replace_all(text, old_part, new_part);
  return text;
}

std::set<std::string> spellings_of(const std::string& value) {
  std::set<std::string> all{value, replaced(value, "'", "'\\''"), replaced(value, "'", "'\"'\"'")};
  const std::string in_repr = replaced(value, "\\", "\\\\");
  all.insert({in_repr, replaced(in_repr, "'", "\\'")});
  all.insert(replaced(replaced(replaced(value, "&", "&amp;"), "<", "&lt;"), ">", "&gt;"));
  for (const std::string_view kept : {"-._~", "-._~/", "-._~!*'()", "-._~!$&'()*+,/:;=?@"}) {
    for (const bool capitals : {true, false}) {
      const std::string encoded = percent_encoded(value, kept, capitals);
      all.insert({encoded, replaced(encoded, "%20", "+")});
    }
  }
  for (const std::string& inner : std::set(all)) {
    for (const bool ascii : {true, false}) {
      const std::string escaped = json_escaped(inner, ascii);
      all.insert({escaped, replaced(escaped, "/", "\\/"), json_escaped(escaped, ascii)});
    }
  }
  return all;
}

// ---- Credentials that their form gives away

using Spans = std::vector<Secrets::Span>;

// scheme://user:PASSWORD@host, and scheme://TOKEN@host.
void find_in_addresses(std::string_view text, Spans& spans) {
  constexpr std::string_view kEnds(" \t\r\n\"<>\0", 8);
  for (size_t at = 0; (at = find_bytes(text, "://", at)) != text.npos;) {
    at += 3;
    std::string_view user = text.substr(at, kLongestUser);
    user = user.substr(0, std::min(user.find_first_of(kEnds), user.find("://")));
    const size_t sign = user.find('@');
    if (sign == user.npos) continue;
    user = user.substr(0, user.rfind('@', user.find_first_of("/,;'", sign)));
    const size_t colon = user.find(':');
    const size_t slash = user.find('/');
    // What stands before a slash may be a host and its port, with the `@` in the path.
    if (slash != user.npos &&
        (slash < colon || parse_integer(user.substr(colon + 1, slash - colon - 1)))) {
      continue;
    }
    if (colon == user.npos ? looks_random(user, 2 * kShortestPhrase)
                           : colon + 1 < user.size() && user[colon + 1] != '$') {
      spans.push_back({colon == user.npos ? at : at + colon + 1, at + user.size(), kUnnamed});
    }
  }
}

void find_known_tokens(std::string_view text, Spans& spans) {
  constexpr std::array<std::string_view, 12> kStarts{"hf_",   "ghp_",        "gho_",    "ghs_",
                                                     "ghu_",  "github_pat_", "glpat-",  "nvapi-",
                                                     "xoxb-", "AKIA",        "Bearer ", "Basic "};
  for (const std::string_view start : kStarts) {
    const bool is_header = start.ends_with(' ');
    const std::string_view signs = is_header ? "_-.+/=~" : "_-";
    for (size_t at = 0, end = 0; (at = find_bytes(text, start, end)) != text.npos;) {
      end = at + start.size();
      while (end < text.size() && (is_alphanumeric(text[end]) || is_in(text[end], signs))) ++end;
      if (!looks_random(text.substr(at, end - at), 2 * kShortestPhrase)) continue;
      spans.push_back({is_header ? at + start.size() : at, end, kUnnamed});
    }
  }
}

// Not within a longer word or number. An escape such as \n or %3D before it ends in a letter.
bool stands_alone(std::string_view text, size_t begin, size_t end) {
  const auto at = [&](size_t index) { return index < text.size() ? text[index] : ' '; };
  const bool after_escape = at(begin - 2) == '\\' || at(begin - 3) == '%';
  const auto goes_on = [&](size_t next, size_t beyond) {
    return is_alphanumeric(at(next)) || (at(next) == '.' && is_decimal_digit(at(beyond)));
  };
  return (after_escape || !goes_on(begin - 1, begin - 2)) && !goes_on(end, end + 1);
}

// Where the start of `spelling` is all that is left of it, since the text was clipped there.
size_t end_of_clipped(std::string_view text, size_t begin, std::string_view spelling) {
  const std::string_view rest = text.substr(begin);
  const size_t same = std::ranges::mismatch(rest, spelling).in1 - rest.begin();
  return same == rest.size() || rest.substr(same).starts_with("...") ? begin + same : text.npos;
}

}  // namespace

bool names_a_secret(std::string_view name) {
  return hint_of(name) != Hint::kNone;
}

Secrets::Secrets(const Environment& environment) {
  for (const auto& [name, value] : environment.variables) learn_variable(name, value);
}

void Secrets::add(std::string_view name, std::string_view value, bool sure) {
  // Line by line, since a log may put a rank before each line of a private key.
  for (const std::string& line : split(value, '\n')) {
    const std::string secret(trim(line));
    // Dashes frame a private key, and angle brackets a tokenizer's special token.
    const bool is_short = secret.size() < kShortestPhrase || parse_real(secret);
    if (secret.size() < kShortestPassword || (is_short && !sure) || secret.starts_with("-----") ||
        (secret.starts_with('<') && secret.ends_with('>')) ||
        is_in(lower(secret), Strings{"true", "false", "none", "null"}) ||
        names_a_file(secret, sure)) {
      continue;
    }
    const bool is_plain =
        secret.size() < 2 * kShortestPhrase &&
        secret.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_-./ ") == secret.npos;
    const Secret entry{name.empty() ? std::string(kUnnamed) : "$" + join(split(name, '-'), "_"),
                       !is_short && ((sure && !is_plain) ||
                                     looks_random(secret, kShortestPhrase + (sure ? 0 : 4))),
                       is_short};
    const auto known = spellings_.find(secret);
    if (known != spellings_.end() && (known->second.is_unmistakable || !entry.is_unmistakable))
      continue;
    for (const std::string& spelling : spellings_of(secret)) {
      spellings_[spelling.substr(0, kLongestSpelling)] = entry;
    }
  }
}

void Secrets::learn_named(std::string_view name, std::string_view value) {
  name.remove_prefix(std::min(name.size(), name.find_first_not_of('-')));
  if (const Hint hint = hint_of(name); hint != Hint::kNone) add(name, value, hint == Hint::kSure);
}

void Secrets::learn_variable(std::string_view name, std::string_view value) {
  learn_named(name, value);
  learn_text(value);
}

void Secrets::learn_text(std::string_view text) {
  Spans spans;
  find_in_addresses(text, spans);
  find_known_tokens(text, spans);
  for (const Span& span : spans) {
    const std::string_view secret = text.substr(span.begin, span.end - span.begin);
    add("", secret, true);
    add("", percent_decoded(secret), true);
  }
  // NAME=VALUE, NAME: VALUE, "NAME": "VALUE" and --NAME VALUE.
  for (size_t begin = 0, end = 0; begin < text.size(); begin = end + 1) {
    for (end = begin; end < text.size() && (is_alphanumeric(text[end]) || text[end] == '_' ||
                                            text[end] == '-' || text[end] == '.');) {
      ++end;
    }
    const std::string_view name = text.substr(begin, end - begin);
    const size_t start = text.find_first_not_of("\"':=, \t", end);
    if (name.empty() || start == text.npos || start == end) continue;
    const bool assigns = text.substr(end, start - end).find_first_of(":=") != text.npos;
    if (!assigns && (!name.starts_with("--") || text[start] == '-')) continue;
    const char before = text[start - 1];
    const size_t stop = before == '"' || before == '\''
                            ? text.find(before, start)
                            : text.find_first_of(" \t\n\"'&,;]}", start);
    if (text[start] != '$' && text[start] != '{')
      learn_named(name, text.substr(start, stop - start));
  }
}

void Secrets::learn_command(const Strings& words) {
  for (size_t i = 0; i < words.size(); ++i) {
    const std::string_view word = words[i];
    const size_t equals = word.find('=');
    if (equals != word.npos && word.find_first_of(" :/") > equals) {
      learn_named(word.substr(0, equals), word.substr(equals + 1));
    } else if (word.starts_with('-') && word.find(' ') == word.npos && i + 1 < words.size() &&
               !words[i + 1].starts_with("--")) {
      learn_named(word, words[i + 1]);
    }
    learn_text(word);
  }
}

void Secrets::learn_json(const Json& value) {
  if (value.is_string()) learn_text(value.get_ref<const std::string&>());
  if (!value.is_structured()) return;
  for (const auto& [key, inner] : value.items()) {
    if (inner.is_string()) learn_named(key, inner.get_ref<const std::string&>());
    learn_json(inner);
  }
}

void Secrets::learn_sources(const Environment& environment) {
  for (const auto& [name, value] : environment.variables) {
    const auto holds_it = [&part = value](const auto& known) {
      return 2 * part.size() > known.first.size() && known.first.find(part) != std::string::npos;
    };
    if (value.size() >= kShortestPhrase && std::ranges::any_of(spellings_, holds_it))
      add(name, value, false);
  }
}

std::vector<Secrets::Span> Secrets::find(std::string_view text, Medium medium) const {
  Spans spans;
  if (text.empty()) return spans;
  for (const auto& [spelling, secret] : spellings_) {
    if (medium == Medium::kNames ? !secret.is_unmistakable
                                 : medium == Medium::kBinary && secret.is_whole_word) {
      continue;
    }
    const std::string_view start = std::string_view(spelling).substr(0, kShortestPhrase);
    for (size_t at = 0; (at = find_bytes(text, start, at)) != text.npos; ++at) {
      const size_t end = text.substr(at).starts_with(spelling) ? at + spelling.size()
                         : secret.is_unmistakable              ? end_of_clipped(text, at, spelling)
                                                               : text.npos;
      if (end != text.npos && (!secret.is_whole_word || stands_alone(text, at, end)))
        spans.push_back({at, end, secret.label});
    }
  }
  find_in_addresses(text, spans);
  find_known_tokens(text, spans);

  std::ranges::stable_sort(spans, {}, &Span::begin);
  Spans apart;
  for (const Span& span : spans) {
    if (apart.empty() || apart.back().end <= span.begin) {
      apart.push_back(span);
    } else {
      apart.back().end = std::max(apart.back().end, span.end);
    }
  }
  return apart;
}

std::string Secrets::scrub(std::string_view text, Medium medium) const {
  std::string clean;
  size_t done = 0;
  for (const Span& span : find(text, medium)) {
    clean.append(text.substr(done, span.begin - done)).append(span.label);
    done = span.end;
  }
  return clean.append(text.substr(done));
}

Json Secrets::scrub_json(const Json& value, Medium medium) const {
  if (value.is_string()) return scrub(value.get_ref<const std::string&>(), medium);
  if (!value.is_structured()) return value;
  Json clean(value.type());
  for (const auto& [key, inner] : value.items()) {
    (value.is_array() ? clean.emplace_back() : clean[scrub(key, Medium::kNames)]) =
        scrub_json(inner, hint_of(key) == Hint::kSure ? Medium::kText : medium);
  }
  return clean;
}

std::string without_own_secrets(std::string_view text) {
  Secrets secrets;
  secrets.learn_json(text);
  return secrets.scrub(text, Medium::kNames);
}

Json without_credentials(const Json& config) {
  Secrets secrets;
  Json clean = Json::object();
  for (const auto& [key, value] : config.items()) {
    if (hint_of(key) != Hint::kPossible) secrets.learn_json({{key, value}});
    clean[key] = value;
  }
  return secrets.scrub_json(clean, Medium::kNames);
}

std::string StreamScrubber::feed(std::string_view piece) {
  const size_t line_end = piece.find_last_of("\r\n");
  size_t safe = line_end == piece.npos ? 0 : held_.size() + line_end + 1;
  held_ += piece;
  if (held_.size() - safe > 4 * kLongestSpelling) {
    // A very long line is cut too, before any secret that may be incomplete.
    safe = held_.size() - kLongestSpelling;
    const Spans spans = secrets_.find(held_, medium_);
    for (auto span = spans.rbegin(); span != spans.rend() && span->end >= safe; ++span) {
      // An address is known by what stands before its password, so that stays with it.
      safe = std::min(safe, span->begin - std::min(span->begin, kLongestUser));
    }
    if (safe == 0 && held_.size() > 64 * kLongestSpelling) safe = spans[spans.size() / 2].end;
  }
  std::string clean = secrets_.scrub(std::string_view(held_).substr(0, safe), medium_);
  held_.erase(0, safe);
  return clean;
}

std::string StreamScrubber::finish() {
  return secrets_.scrub(std::exchange(held_, ""), medium_);
}

ScrubbedStream::ScrubbedStream(std::ostream& stream, const Secrets& secrets)
    : stream_(stream), target_(stream.rdbuf(this)), scrubber_(secrets, Medium::kNames) {}

ScrubbedStream::~ScrubbedStream() {
  pass_on(scrubber_.finish());
  stream_.rdbuf(target_);
}

bool ScrubbedStream::pass_on(const std::string& text) {
  return target_->sputn(text.data(), std::ssize(text)) == std::ssize(text);
}

std::streamsize ScrubbedStream::xsputn(const char* text, std::streamsize count) {
  return pass_on(scrubber_.feed({text, static_cast<size_t>(count)})) ? count : 0;
}

ScrubbedStream::int_type ScrubbedStream::overflow(int_type byte) {
  const char text = traits_type::to_char_type(byte);
  return byte == traits_type::eof() || xsputn(&text, 1) == 1 ? 0 : traits_type::eof();
}

int ScrubbedStream::sync() {
  return pass_on(scrubber_.finish()) ? target_->pubsync() : -1;
}

}  // namespace fp8check
