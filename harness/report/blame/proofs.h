// Causes whose condition was found by shrinking, and not inferred from the cases of a run.
#pragma once

#include <string>
#include <vector>

#include "harness/report/blame.h"

namespace fp8check {

struct Proof {
  std::string when;
  Strings smallest;  // for each way to the fault, the id of the simplest case that takes it
  size_t experiments = 0;
};

// Notes it in the evidence of a case that was shrunk.
void add_proof(CaseResult& shrunk, const Proof& proof);

// Of those that ran with one trainer and meet a condition.
struct Tally {
  std::vector<size_t> failing;
  size_t passing = 0;
};
Tally tally_where(const std::string& when, const std::string& trainer,
                  const std::vector<CaseResult>& cases);

// A group for each proof, with every failure that meets its condition.
std::vector<Group> proved_groups(const std::vector<CaseResult>& cases);

}  // namespace fp8check
