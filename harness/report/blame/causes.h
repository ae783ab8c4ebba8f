// When failures that show differently are still one fault.
#pragma once

#include <vector>

#include "harness/report/blame/rules.h"

namespace fp8check {

// One fault can have several ways in, such as `tp > 1` from the start or only after a resume.
struct Cause {
  CaseSet failing;
  std::vector<Rule> rules;
  size_t example = 0;
};

Strings options_of(const std::vector<Atom>& atoms, const Rule& rule);
// Whether half of the shorter list's options are in the other.
bool share_half(const Strings& a, const Strings& b);
// Whether one check finds both first in the same tensor, of any layer, or in the same words.
bool start_alike(const CaseResult& a, const CaseResult& b);
// Errors that are thousands of times apart, in different places, are two faults even where one
// condition holds for both.
bool are_unlike(const CaseResult& a, const CaseResult& b);

// Joins the causes whose conditions show that they are one. `passing` are free of all of them.
void join_causes(std::vector<Cause>& causes, const std::vector<CaseResult>& cases,
                 const std::vector<Atom>& atoms, const CaseSet& passing);

}  // namespace fp8check
