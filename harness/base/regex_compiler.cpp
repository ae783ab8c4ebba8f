// Recursive descent from a pattern to instructions. Jumps are relative, so code can be copied.
#include <fmt/format.h>

#include <cctype>

#include "harness/base/regex.h"
#include "harness/base/text.h"

namespace fp8check {
namespace {

constexpr int kLargestRegex = 2000;  // instructions
constexpr int kDeepestRegex = 50;

class RegexCompiler {
 public:
  RegexCompiler(std::string_view pattern, const Location& where)
      : pattern_(pattern), rest_(pattern), where_(where) {}

  RegexProgram compile() {
    Code code = alternatives(0);
    if (!rest_.empty()) refuse("a `)` has no `(`");
    return {std::move(code), std::move(names_)};
  }

 private:
  using Op = RegexInstruction::Op;
  using Code = std::vector<RegexInstruction>;
  using Bytes = std::bitset<256>;

  [[noreturn]] void refuse(std::string_view cause) const {
    throw InputError(where_,
                     fmt::format("in the pattern `{}`, at character {}: {}", pattern_,
                                 pattern_.size() - rest_.size(), cause),
                     "see docs/readers.md for the syntax");
  }

  bool take(std::string_view text) {
    if (!rest_.starts_with(text)) return false;
    rest_.remove_prefix(text.size());
    return true;
  }

  unsigned char take_byte() {
    if (rest_.empty()) refuse("it ends too early");
    const auto byte = static_cast<unsigned char>(rest_[0]);
    rest_.remove_prefix(1);
    return byte;
  }

  static int length(const Code& code) { return static_cast<int>(code.size()); }

  void extend(Code& code, const Code& more) const {
    code.insert(code.end(), more.begin(), more.end());
    if (length(code) > kLargestRegex) refuse("it is too large");
  }

  Code alternatives(int depth) {
    if (depth > kDeepestRegex) refuse("groups nest too deeply");
    Code code = sequence(depth);
    while (take("|")) {
      const Code other = sequence(depth);
      code.push_back({Op::kJump, length(other) + 1});
      code.insert(code.begin(), {Op::kSplit, 1, length(code) + 1});
      extend(code, other);
    }
    return code;
  }

  Code sequence(int depth) {
    Code code;
    while (!rest_.empty() && rest_[0] != '|' && rest_[0] != ')')
      extend(code, repeated(atom(depth)));
    return code;
  }

  // The least and the most repeats; -1 is no limit.
  std::optional<std::pair<int64_t, int64_t>> repeats() {
    if (take("*")) return {{0, -1}};
    if (take("+")) return {{1, -1}};
    if (take("?")) return {{0, 1}};
    const size_t close = rest_.starts_with('{') ? rest_.find('}') : rest_.npos;
    if (close == rest_.npos) return std::nullopt;
    const Strings bounds = split(rest_.substr(1, close - 1), ',');
    const auto least = bounds[0].empty() && bounds.size() == 2 ? 0 : parse_integer(bounds[0]);
    const auto most = bounds.back().empty() ? -1 : parse_integer(bounds.back());
    if (bounds.size() > 2 || !least || !most) return std::nullopt;
    if (*least < 0 || std::max(*least, *most) > kLargestRegex || (*most != -1 && *most < *least)) {
      refuse("the bounds of a repeat are wrong or too large");
    }
    rest_.remove_prefix(close + 1);
    return {{*least, *most}};
  }

  Code repeated(const Code& body) {
    const auto bounds = repeats();
    if (!bounds) return body;
    const auto [least, most] = *bounds;
    const bool lazy = take("?");
    const auto enter_or_skip = [&](int skip) {
      return Code{{Op::kSplit, lazy ? skip : 1, lazy ? 1 : skip}};
    };
    Code code;
    for (int64_t i = 0; i < least; ++i) extend(code, body);
    if (most == -1) {
      extend(code, enter_or_skip(length(body) + 2));
      extend(code, body);
      extend(code, {{Op::kJump, -length(body) - 1}});
    }
    for (int64_t left = most - least; left > 0; --left) {
      extend(code, enter_or_skip(static_cast<int>(left) * (length(body) + 1)));
      extend(code, body);
    }
    return code;
  }

  Code atom(int depth) {
    if (take("(")) return group(depth);
    if (take("^")) return {{Op::kStart}};
    if (take("$")) return {{Op::kEnd}};
    if (take("\\b")) return {{Op::kBoundary}};
    if (take("\\B")) return {{Op::kNoBoundary}};
    if (take("*") || take("+") || take("?")) refuse("there is nothing to repeat");
    const Bytes bytes = take(".") ? Bytes().set() : take("[") ? bracket() : single();
    return {{Op::kByte, 0, 0, bytes}};
  }

  Code group(int depth) {
    std::optional<int> slot;
    if (!rest_.starts_with("?<=") && !rest_.starts_with("?<!") && (take("?<") || take("?P<"))) {
      slot = 2 * static_cast<int>(names_.size());
      std::string& name = names_.emplace_back();
      while (!take(">")) name += static_cast<char>(take_byte());
    } else if (!take("?:") && take("?")) {
      refuse("look-around and flags are not supported");
    }
    Code code = alternatives(depth + 1);
    if (!take(")")) refuse("a `(` has no `)`");
    if (slot) {
      code.insert(code.begin(), {Op::kSave, *slot});
      code.push_back({Op::kSave, *slot + 1});
    }
    return code;
  }

  Bytes bracket() {
    const bool negated = take("^");
    Bytes bytes;
    do {
      Bytes item = single();
      if (item.count() == 1 && !rest_.starts_with("-]") && take("-")) item = range(item, single());
      bytes |= item;
    } while (!take("]"));
    return negated ? ~bytes : bytes;
  }

  Bytes range(const Bytes& low, const Bytes& high) const {
    Bytes bytes;
    for (size_t byte = 0; byte < bytes.size() && high.count() == 1; ++byte) {
      bytes[byte] = low[byte] || (byte > 0 && bytes[byte - 1]);
      if (high[byte] && bytes[byte]) return bytes;
    }
    refuse("a range is wrong");
  }

  // One character, or an escape.
  Bytes single() {
    const unsigned char first = take_byte();
    if (first != '\\') return Bytes().set(first);
    const unsigned char letter = take_byte();
    if (std::isalnum(letter) == 0) return Bytes().set(letter);
    if (letter == 't' || letter == 'n') return Bytes().set(letter == 't' ? '\t' : '\n');
    const int kind = std::tolower(letter);
    if (kind != 'd' && kind != 's' && kind != 'w') refuse("that escape is not supported");
    Bytes bytes;
    for (int byte = 0; byte < 128; ++byte) {
      bytes[byte] = kind == 'd'   ? std::isdigit(byte) != 0
                    : kind == 's' ? std::isspace(byte) != 0
                                  : std::isalnum(byte) != 0 || byte == '_';
    }
    return kind == letter ? bytes : ~bytes;
  }

  std::string_view pattern_;
  std::string_view rest_;
  const Location& where_;
  std::vector<std::string> names_;
};

}  // namespace

RegexProgram compile_regex(std::string_view pattern, const Location& where) {
  return RegexCompiler(pattern, where).compile();
}

}  // namespace fp8check
