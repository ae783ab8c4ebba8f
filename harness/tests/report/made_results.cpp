#include "harness/tests/report/made_results.h"

#include <sstream>

#include "harness/cases/expression.h"
#include "harness/report/reports.h"

namespace fp8check {

Results passing_matrix(const TestAxes& axes, const std::string& stem) {
  CaseResult first{.id = stem + "/",
                   .file = "cases/" + stem + ".yaml",
                   .line = 4,
                   .device = "cpu",
                   .transport = "threads",
                   .outcome = Outcome::kPass};
  for (const char* check : {"completed", "replicas", "quantization", "baseline", "golden"}) {
    first.verdict.checks.push_back({.check = check, .status = Status::kPass});
  }
  std::vector<CaseResult> rows = {first};
  for (const auto& [key, values] : axes) {
    std::vector<CaseResult> longer;
    for (const CaseResult& row : rows) {
      for (const Json& value : values) {
        CaseResult& next = longer.emplace_back(row);
        next.id += (row.axes.empty() ? "" : ",") + key + "=" + value_text(value);
        next.reproduce = "fp8check run " + next.id;
        next.config[key] = value;
        next.axes.push_back(key);
      }
    }
    rows = std::move(longer);
  }
  return {.complete = true, .cases = rows};
}

Results passing_smoke() {
  return passing_matrix({{"tp", {1, 2}},
                         {"pp", {1, 2}},
                         {"dp", {1, 2}},
                         {"fp8", {"off", "delayed", "current"}},
                         {"overlap", {false, true}}});
}

void fail_case(CaseResult& result, const Failure& failure) {
  result.outcome = Outcome::kFail;
  for (CheckResult& check : result.verdict.checks) {
    if (check.check != failure.check) continue;
    check.status = Status::kFail;
    check.failures.push_back(failure);
  }
}

std::vector<size_t> cases_where(const Results& results, const std::string& when) {
  const Expression expression = Expression::parse(when, {});
  std::vector<size_t> indices;
  for (size_t i = 0; i < results.cases.size(); ++i) {
    if (expression.holds({.config = results.cases[i].config, .lenient = true}))
      indices.push_back(i);
  }
  return indices;
}

void fail_where(Results& results, const std::string& when, const Failure& failure) {
  for (const size_t index : cases_where(results, when)) fail_case(results.cases[index], failure);
}

std::string printed_report(const Results& results, const Variables& variables) {
  std::ostringstream out;
  print_report(results, "out", {.variables = variables}, out);
  return out.str();
}

}  // namespace fp8check
