// Finds conjunctions of atoms that hold for failing cases and not for passing ones.
#pragma once

#include <string>
#include <vector>

#include "harness/report/blame/atoms.h"

namespace fp8check {

struct Rule {
  std::vector<size_t> atoms;  // ascending; none: it always holds
  CaseSet cases;              // for which it holds
  int cost = 0;
  std::vector<std::vector<size_t>> rivals;  // as short, and as true of these cases
};

// Cases in neither set say nothing about the fault.
struct Examples {
  CaseSet failing;
  CaseSet passing;
};

// Few, short rules that together hold for the failing cases. A rule holds for a passing case only
// where that saves naming several. Failures that follow no pattern are left uncovered.
std::vector<Rule> find_rules(const std::vector<Atom>& atoms, const Examples& examples);

// The failing cases for which only the rule at `index` holds.
CaseSet explained_only_by(const std::vector<Rule>& rules, size_t index, const CaseSet& failing);

Strings terms_of(const std::vector<Atom>& atoms, const std::vector<size_t>& rule);

// That all terms of some way hold: "sp == on and (tp > 1 or resume == reshard)", or "true".
std::string either_text(const std::vector<Strings>& ways);

}  // namespace fp8check
