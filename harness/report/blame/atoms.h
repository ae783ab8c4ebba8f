// The comparisons, such as `tp > 1`, that blame builds its conditions from.
#pragma once

#include <string>
#include <vector>

#include "harness/report/blame/case_set.h"
#include "harness/report/results.h"

namespace fp8check {

struct Atom {
  std::string key;
  std::string option;  // see option_of()
  std::string text;
  int cost = 0;  // about kAtomCost; more for what a reader would find less plain
  CaseSet cases;
};

inline constexpr int kAtomCost = 100;

// Every comparison that splits `cases`, on keys, labels and where a case ran. Those of one key are
// adjacent, with the axes first, and no two of them select the same cases.
std::vector<Atom> atoms_of(const std::vector<CaseResult>& cases);

// The option that `key` sets. In a case with a phase `resume`, that of `resume_tp` is `tp`.
std::string option_of(const std::string& key, const CaseResult& result);

// A value as an expression must spell it; empty where it cannot. `keys` are the names in scope.
std::string expression_literal(const Json& value, const Strings& keys);

}  // namespace fp8check
