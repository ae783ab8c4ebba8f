// JUnit XML. A run that did not pass always has a failure or an error in it.
#include <fmt/format.h>

#include <functional>
#include <map>

#include "harness/report/compared.h"
#include "harness/report/findings.h"
#include "harness/report/formats.h"

namespace fp8check {
namespace {

constexpr size_t kLongestJunitText = 16'000;

struct Suite {
  std::string body;
  std::map<std::string, size_t> elements;  // how many of "failure", "error" and "skipped"
  size_t tests = 0;
  double seconds = 0;

  std::string attributes() {
    return fmt::format(R"(tests="{}" failures="{}" errors="{}" skipped="{}" time="{:.3f}")", tests,
                       elements["failure"], elements["error"], elements["skipped"], seconds);
  }
};

struct TestCase {
  std::string suite;
  std::string name;
  std::string attributes;
  double seconds = 0;
  std::string element;  // empty for a pass
  std::string type;
  std::string message;
  std::string details;
  std::string output;
};

std::string element_for(Outcome outcome, bool strict) {
  if (outcome == Outcome::kFail || outcome == Outcome::kXpass) return "failure";
  if (fails_run(outcome, strict)) return "error";
  return outcome == Outcome::kPass ? "" : "skipped";
}

std::string output_of(const CaseResult& result) {
  Strings lines = {fmt::format("device {}, transport {}", result.device, result.transport)};
  for (const CheckResult& check : result.verdict.checks) {
    lines.push_back(fmt::format("{}: {}{}", check.check, status_name(check.status),
                                check.basis.empty() ? "" : " (" + check.basis + ")"));
    if (const auto keys = result.compared_keys.find(check.check);
        keys != result.compared_keys.end())
      lines.push_back("  differs in: " + (keys->second.empty() ? "nothing that the trainer gets"
                                                               : join(keys->second, ", ")));
    for (const std::string& detail : {check.compared, check.note}) {
      if (!detail.empty()) lines.push_back("  " + detail);
    }
    for (const std::string& gap : check.not_compared) lines.push_back("  not compared: " + gap);
  }
  for (const auto& [key, reason] : result.keys_left_out)
    lines.push_back(fmt::format("not compared: {}: {}", key, reason));
  for (const std::string& note : result.verdict.notes) lines.push_back(note);
  for (const std::string& retry : result.retries) lines.push_back("launched again: " + retry);
  return join(lines, "\n");
}

TestCase test_for(const CaseResult& result, bool strict) {
  TestCase test{
      .suite = result.id.substr(0, result.id.rfind('/')),
      .name = case_name(result),
      .attributes = fmt::format(R"( file="{}" line="{}")", markup_line(result.file), result.line),
      .seconds = result.seconds,
      .element = element_for(result.outcome, strict),
      .output = output_of(result)};
  if (test.element.empty()) return test;
  test.type = result.outcome == Outcome::kFail ? leading_failure(result).check
                                               : outcome_name(result.outcome);
  test.message = case_summary(result);
  test.details = case_details(result);
  return test;
}

// What is wrong with the run as a whole, where no case says it.
Strings faults_of_run(const Overview& overview) {
  Strings faults;
  for (const std::string& part : overview.results.missing) faults.push_back("missing: " + part);
  if (overview.results.interrupted) return {"the run was interrupted"};
  if (!overview.results.complete) faults.emplace_back("the run did not finish");
  if (exit_code(overview.results) != kExitNothingRan) return faults;
  faults = files_not_compared(overview.results);
  if (faults.empty()) faults.emplace_back("no case passed");
  return faults;
}

std::string test_xml(const TestCase& test) {
  const auto text = [](const std::string& raw) {
    return markup_text(clipped(raw, kLongestJunitText));
  };
  std::string xml =
      fmt::format("  <testcase classname=\"{}\" name=\"{}\" time=\"{:.3f}\"{}>\n",
                  markup_line(test.suite), markup_line(test.name), test.seconds, test.attributes);
  if (!test.element.empty()) {
    xml += fmt::format("   <{0} type=\"{1}\" message=\"{2}\">{3}</{0}>\n", test.element,
                       markup_line(test.type),
                       markup_line(clipped(test.message, kLongestJunitText)), text(test.details));
  }
  if (!test.output.empty())
    xml += fmt::format("   <system-out>{}</system-out>\n", text(test.output));
  return xml + "  </testcase>\n";
}

void for_each_test(const Overview& overview, const std::function<void(const TestCase&)>& visit) {
  const std::vector<CaseResult>& cases = overview.results.cases;
  Strings causes(cases.size());
  for (const Group& group : overview.groups) {
    if (!group.has_condition()) continue;
    const std::string cause =
        fmt::format("\nblamed: {} ({})", group.when, group_counts(overview, group));
    for (const size_t index : group.cases) causes[index] += cause;
  }
  for (size_t index = 0; index < cases.size(); ++index) {
    TestCase test = test_for(cases[index], overview.results.strict);
    test.details += causes[index];
    if (is_crash_test(overview.results, cases[index]))
      test.output += "\na crash test: nothing is compared";
    visit(test);
  }
  if (const Strings faults = faults_of_run(overview); !faults.empty()) {
    visit({.suite = "fp8check",
           .name = "the run as a whole",
           .element = "error",
           .type = "incomplete",
           .message = join(faults, "; "),
           .details = overview.headline});
  }
}

}  // namespace

std::string junit_xml(const Overview& overview) {
  std::map<std::string, Suite> suites;
  Suite all;
  for_each_test(overview, [&](const TestCase& test) {
    suites[test.suite].body += test_xml(test);
    for (Suite* suite : {&suites[test.suite], &all}) {
      ++suite->tests;
      ++suite->elements[test.element];
      suite->seconds += test.seconds;
    }
  });
  std::string facts;  // of the whole run; readers show output only below a suite or a test
  for (const Remark& remark : overview.remarks) {
    if (remark.is_fact) facts += fmt::format("{}\n{}\n", remark.title, join(remark.items, "\n"));
  }
  if (!facts.empty() && !suites.empty()) {
    suites.begin()->second.body += fmt::format("  <system-out>{}</system-out>\n",
                                               markup_text(clipped(facts, kLongestJunitText)));
  }
  std::string xml =
      fmt::format("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites name=\"fp8check\" {}>\n",
                  all.attributes());
  for (auto& [name, suite] : suites) {
    xml += fmt::format(" <testsuite name=\"{}\" {}>\n", markup_line(name), suite.attributes());
    xml.append(suite.body).append(" </testsuite>\n");
  }
  return xml += "</testsuites>\n";
}

}  // namespace fp8check
