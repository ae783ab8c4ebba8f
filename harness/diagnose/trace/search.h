// Follows two runs' traces through the step, to the first result that is wrong though what it was
// made from is right.
#pragma once

#include "harness/diagnose/trace/trace.h"
#include "harness/report/first_operator.h"

namespace fp8check {

struct TracedRun {
  Trace trace;
  std::shared_ptr<const Record> record;
  int ranks = 1;
};

struct OperatorSearch {
  const TracedRun& ours;
  const TracedRun& theirs;
  // In `native`, the other run again with its weights moved by one ulp. Else null.
  const TracedRun* noise = nullptr;
  double limit = 0;   // without `noise`: on a difference, as a share of the largest value
  std::string other;  // "baseline"
  int step = 1;
  std::vector<Failure> failures;  // what the checks found at that step, the cause first
};

// Absent where the traces share nothing.
std::optional<FirstOperator> find_first_operator(const OperatorSearch& search);

}  // namespace fp8check
