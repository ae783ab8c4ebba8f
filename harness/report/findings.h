// What a case's verdict means, in the words that all reports share.
#pragma once

#include <string>
#include <vector>

#include "harness/report/results.h"

namespace fp8check {

// The cause first: a run that did not finish, then the check that fails at the earliest step.
std::vector<const CheckResult*> failed_checks(const CaseResult& result);
Failure first_failure(const CheckResult& check);
// The first failure of the first of failed_checks(), or else the case's `reason`.
Failure leading_failure(const CaseResult& result);

// Whether this check failed without comparing anything, for want of its other run.
bool lacks_other_run(const CheckResult& check, const Verdict& verdict);
// Whether a case failed only because the baseline or twin that it needs did.
bool is_blocked(const CaseResult& result);
// Whether it failed by itself.
bool is_blamed(const CaseResult& result);
bool has_passed(const CaseResult& result);

bool is_against_golden(const Failure& failure);
// Whether `golden` failed with nothing to compare: the golden is missing, or cannot be read.
bool lacks_golden(const Failure& failure);

// "step 2, layers.1.fc1.weight (grad), rank 1"; empty for a failure with no place.
std::string place_of(const Failure& failure);
// "quantization: step 2, layers.1.fc1.weight, rank 1: <first line of the message>"
std::string one_line(const Failure& failure);
// The id, with the labels that tell the same case in two environments apart.
std::string case_name(const CaseResult& result);
// Why a case has its outcome, in one line.
std::string case_summary(const CaseResult& result);
// The same in full: each failed check, the end of the log, and how to reproduce it.
std::string case_details(const CaseResult& result);

// "0.4 s", "12 s", "3 min 05 s", "1 h 02 min"
std::string duration_text(double seconds);

}  // namespace fp8check
