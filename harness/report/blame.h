// Groups failures by how they show, and then by the smallest condition that separates them from the
// passes.
#pragma once

#include <string>
#include <vector>

#include "harness/report/results.h"

namespace fp8check {

struct Group {
  std::string when;           // an expression for --filter; "true" where no condition stands out
  std::vector<size_t> cases;  // in `Results::cases`; a case with two faults is in two groups
  size_t example = 0;         // the smallest of those that no other group explains
  size_t passing = 0;         // cases for which `when` holds, and that do not fail like this
  size_t other_passing = 0;   // those for which it does not hold
  Strings alternatives;       // conditions as short, that the cases cannot tell from `when`
  std::string signature;      // of a crash
  size_t neighbours = 0;      // cases that were run only to settle the condition
  Strings smallest;           // where shrinking found the condition: a case for each way in it

  bool has_condition() const { return when != "true"; }
};

// Largest first. Cases that fail only because their baseline or twin did are in no group.
std::vector<Group> blame(const Results& results);

// Notes in the evidence of `example` that a further case near it did or did not fail like it. That
// counts for the condition, but not as a case.
void add_neighbour(CaseResult& example, const CaseResult& neighbour, bool fails);

// Whether it is a wrong number, which can show in any of several checks first.
bool finds_numbers(const Failure& failure);
// Equal for failures that one fault could cause: crashes with one signature, or wrong numbers.
std::string failure_kind(const Failure& failure);

}  // namespace fp8check
