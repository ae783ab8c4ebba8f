// Regular expressions for users' patterns. std::regex has no named groups, and overflows the stack
// on a long line; this takes at most (pattern size x line length) steps, and does not recurse.
#pragma once

#include <bitset>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "harness/base/error.h"

namespace fp8check {

struct RegexInstruction {
  enum class Op { kByte, kSplit, kJump, kSave, kStart, kEnd, kBoundary, kNoBoundary };

  Op op;
  int first = 0;   // the distance to jump, or the slot to save
  int second = 0;  // of kSplit: the distance to try if the first fails
  std::bitset<256> bytes;
};

struct RegexProgram {
  std::vector<RegexInstruction> code;  // running off its end is a match
  std::vector<std::string> names;      // group i has the slots 2i and 2i + 1
};

// InputError at `where` for a pattern that is wrong or too large.
RegexProgram compile_regex(std::string_view pattern, const Location& where);

class Regex {
 public:
  using Groups = std::map<std::string, std::string_view>;

  Regex(std::string_view pattern, const Location& where)
      : program_(compile_regex(pattern, where)) {}

  // The named groups that took part in the first match within the first 64 KiB of `text`.
  std::optional<Groups> search(std::string_view text) const;
  const std::vector<std::string>& group_names() const { return program_.names; }

 private:
  RegexProgram program_;
};

}  // namespace fp8check
