// The parsed form of an expression.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "harness/base/error.h"
#include "harness/base/json.h"

namespace fp8check {

struct Term {
  enum class Kind {
    kLiteral,
    kName,
    kNot,
    kAnd,
    kOr,
    kEqual,
    kLess,
    kLessOrEqual,
    kIn,  // the first operand is sought among the others
    kHas,
    kArithmetic,
    kMin,
    kMax,
    kIf,
    kLargestNumber,  // among the parts of a text, such as layers.3+layers.1
  };

  Kind kind = Kind::kLiteral;
  // The source of a term that can be read as one word, such as `delayed`, `grad+tp`, `7` or
  // `'a b'`; whether it is a word or a key depends on what it is compared with.
  std::string word;
  Json literal;
  char operation = 0;  // + - * / %, and f for //
  std::vector<Term> operands;

  bool is_word() const { return !word.empty() || literal.is_string(); }
};

class Expression;
struct KeyTable;
struct Scope;

Term parse_term(const std::string& text, const Location& where);
void collect_names(const Term& term, std::set<std::string>& names);
Json evaluate_term(const Term& term, const Expression& whole, const Scope& scope);
// InputError for a key or a value that `keys` does not know. `term` is part of `whole`.
void check_term(const Term& term, const Expression& whole, const KeyTable& keys);

}  // namespace fp8check
