// Results made by rule, for the tests of blame and the reports.
#pragma once

#include <functional>
#include <vector>

#include "harness/report/results.h"

namespace fp8check {

using TestAxes = std::vector<std::pair<std::string, std::vector<Json>>>;

// A complete run in which every row of the matrix passed.
Results passing_matrix(const TestAxes& axes, const std::string& stem = "smoke");
// tp, pp, dp, fp8 and overlap: 48 cases.
Results passing_smoke();

void fail_case(CaseResult& result, const Failure& failure);
// Fails the cases that the expression selects.
void fail_where(Results& results, const std::string& when,
                const Failure& failure = {.check = "baseline", .step = 1, .message = "differs"});
std::vector<size_t> cases_where(const Results& results, const std::string& when);

// The closing report, with these variables set.
std::string printed_report(const Results& results, const Variables& variables = {});

}  // namespace fp8check
