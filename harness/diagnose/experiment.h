// Running cases to answer a question about a failure.
#pragma once

#include <stdexcept>
#include <vector>

#include "harness/run/run.h"

namespace fp8check {

// Ctrl-C came during an experiment.
class Interrupted : public std::runtime_error {
 public:
  explicit Interrupted(std::vector<CaseResult> until_then = {})
      : std::runtime_error("interrupted"), results(std::move(until_then)) {}

  std::vector<CaseResult> results;  // of the experiment; those that did not end are `not-run`
};

// One result for each case, in order. The runs' files are removed. A case that cannot be planned is
// `unsupported`, with the cause.
std::vector<CaseResult> run_experiment(const std::vector<Case>& cases, RunOptions options,
                                       const Host& host);

// What a run says about a known failure.
enum class Recurrence {
  kSame,
  kElsewhere,  // wrong numbers again, but found by another check or of another kind
  kFree,
  kUnknown,
};

// The same failure: the same crash, or wrong numbers that the same check finds.
Recurrence recurrence_of(const CaseResult& known, const CaseResult& result);

// For a case with other options, which may have let in another fault or ended the comparison: the
// same rule of the check must be broken, no check that passed before may lead, and a pass must have
// been compared.
Recurrence strict_recurrence_of(const CaseResult& known, const CaseResult& result);

// Runs the cases, and says of each in the strict sense whether it has the known failure.
std::vector<Recurrence> recurrences_of(const CaseResult& known, const std::vector<Case>& cases,
                                       RunOptions options, const Host& host);

// Null for one that an earlier run left.
const Case* case_of(const CaseResult& result, const std::vector<Case>& cases);

// `golden` would only fail for want of a golden, unless it is the check in question.
GoldenMode goldens_to_chase(const CaseResult& known);

}  // namespace fp8check
