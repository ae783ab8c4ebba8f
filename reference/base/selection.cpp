#include "base/selection.h"

#include <algorithm>
#include <cctype>
#include <sstream>

#include "base/error.h"

namespace reference {
namespace {

bool is_dotted_part(const std::string& word, const std::string& name) {
  return ("." + name + ".").find("." + word + ".") != std::string::npos;
}

// A string key reaches the trainer as it was typed, while the manifest's rules take `Off` for off.
std::string with_plain_switch(const std::string& text) {
  std::string lower;
  for (const unsigned char letter : text) lower += static_cast<char>(std::tolower(letter));
  if (lower == "on" || lower == "true" || lower == "yes") return "on";
  if (lower == "off" || lower == "false" || lower == "no") return "off";
  return text;
}

}  // namespace

Selection::Selection(const std::string& text) : text_(with_plain_switch(text)) {
  if (text_ == "on" || text_ == "off") return;
  std::istringstream stream(text);
  for (std::string word; std::getline(stream, word, '+');) words_.push_back(word);
  if (words_.empty()) words_.emplace_back();  // an empty text is refused like any unknown word
}

bool Selection::has(std::string_view word) const {
  return text_ == "on" || std::ranges::find(words_, word) != words_.end();
}

bool Selection::matches(const std::string& name) const {
  return text_ == "on" ||
         std::ranges::any_of(words_, [&](const auto& word) { return is_dotted_part(word, name); });
}

void Selection::expect_only(std::string_view key,
                            std::initializer_list<std::string_view> allowed) const {
  for (const std::string& word : words_) {
    if (std::ranges::find(allowed, word) != allowed.end()) continue;
    fail(key, " has the unknown word '", word,
         "'; use off, on, or any of these joined by +:", listed(allowed));
  }
}

void Selection::expect_matches(std::string_view key, const std::vector<std::string>& names) const {
  for (const std::string& word : words_) {
    if (std::ranges::none_of(names, [&](const auto& name) { return is_dotted_part(word, name); })) {
      fail(key, " has '", word,
           "', which matches no linear layer; use off, on, or dotted parts of the names from ",
           names.front(), " to ", names.back());
    }
  }
}

}  // namespace reference
