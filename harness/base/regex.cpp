// Backtracking that never tries one instruction at one position twice.
#include "harness/base/regex.h"

#include <cctype>

namespace fp8check {
namespace {

bool is_word_boundary(std::string_view text, size_t at) {
  const auto in_word = [&](size_t index) {
    return index < text.size() &&
           (std::isalnum(static_cast<unsigned char>(text[index])) != 0 || text[index] == '_');
  };
  return in_word(at - 1) != in_word(at);  // at 0, the index wraps past the end
}

class RegexSearch {
 public:
  RegexSearch(const RegexProgram& program, std::string_view text)
      : code_(program.code),
        text_(text),
        tried_(code_.size() * (text.size() + 1)),
        slots_(2 * program.names.size(), -1) {}

  bool matches_from(int start) {
    pending_.push_back({0, start});
    while (!pending_.empty()) {
      const Choice choice = pending_.back();
      pending_.pop_back();
      if (choice.instruction < 0) {
        slots_[~choice.instruction] = choice.at;
      } else if (follow(choice.instruction, choice.at)) {
        return true;
      }
    }
    return false;
  }

  const std::vector<int>& slots() const { return slots_; }

 private:
  // With a negative `instruction`: the slot ~instruction goes back to `at`.
  struct Choice {
    int instruction;
    int at;
  };

  bool follow(int next, int at) {
    using Op = RegexInstruction::Op;
    while (next < static_cast<int>(code_.size())) {
      auto tried = tried_[at * code_.size() + next];
      if (tried) return false;
      tried = true;
      const RegexInstruction& step = code_[next];
      if (!holds(step, at)) return false;
      if (step.op == Op::kByte) ++at;
      if (step.op == Op::kSplit) pending_.push_back({next + step.second, at});
      if (step.op == Op::kSave) {
        pending_.push_back({~step.first, slots_[step.first]});
        slots_[step.first] = at;
      }
      next += step.op == Op::kSplit || step.op == Op::kJump ? step.first : 1;
    }
    return true;
  }

  bool holds(const RegexInstruction& step, size_t at) const {
    using Op = RegexInstruction::Op;
    switch (step.op) {
      case Op::kByte:
        return at < text_.size() && step.bytes[static_cast<unsigned char>(text_[at])];
      case Op::kStart:
        return at == 0;
      case Op::kEnd:
        return at == text_.size();
      case Op::kBoundary:
        return is_word_boundary(text_, at);
      case Op::kNoBoundary:
        return !is_word_boundary(text_, at);
      default:
        return true;
    }
  }

  const std::vector<RegexInstruction>& code_;
  std::string_view text_;
  std::vector<bool> tried_;
  std::vector<int> slots_;
  std::vector<Choice> pending_;
};

}  // namespace

std::optional<Regex::Groups> Regex::search(std::string_view text) const {
  constexpr size_t kLongestSearched = size_t{64} << 10U;
  text = text.substr(0, kLongestSearched);
  RegexSearch search(program_, text);
  for (int start = 0; start <= static_cast<int>(text.size()); ++start) {
    if (!search.matches_from(start)) continue;
    Groups groups;
    for (size_t group = 0; group < program_.names.size(); ++group) {
      const int begin = search.slots()[2 * group];
      const int end = search.slots()[2 * group + 1];
      if (begin >= 0 && end >= begin)
        groups[program_.names[group]] = text.substr(begin, end - begin);
    }
    return groups;
  }
  return std::nullopt;
}

}  // namespace fp8check
