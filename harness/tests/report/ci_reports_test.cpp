#include <gmock/gmock.h>

#include "harness/report/formats.h"
#include "harness/tests/report/made_results.h"
#include "harness/tests/support/scratch.h"

namespace fp8check {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;
using testing::StartsWith;

Strings workflow_commands(const std::string& output) {
  Strings lines = split(output, '\n');
  std::erase_if(lines, [](const std::string& line) {
    return !trim(line).starts_with("::") && line.find("##[") == std::string::npos;
  });
  return lines;
}

TEST(Junit, IsNeverGreenForARunThatDidNotPass) {
  const auto totals = [](const Results& results) {
    return split(junit_xml(overview_of(results, "")), '\n')[1];
  };
  Results results = passing_smoke();
  EXPECT_THAT(totals(results), HasSubstr(R"(tests="48" failures="0" errors="0" skipped="0")"));
  results.complete = false;
  EXPECT_THAT(totals(results), HasSubstr(R"(tests="49" failures="0" errors="1")"));
  results.cases[0].outcome = Outcome::kNotRun;
  results.cases[1].outcome = Outcome::kXpass;
  results.cases[2].outcome = Outcome::kUnsupported;
  fail_case(results.cases[3], {.check = "completed"});
  EXPECT_THAT(totals(results), HasSubstr(R"(failures="2" errors="2" skipped="1")"));
  results.strict = true;
  EXPECT_THAT(totals(results), HasSubstr(R"(errors="3" skipped="0")"));
  EXPECT_THAT(totals({.complete = true}), HasSubstr(R"(tests="1" failures="0" errors="1")"));
}

TEST(Github, AnnotatesTheCaseFileOncePerCause) {
  Results results = passing_smoke();
  fail_where(results, "fp8 in [delayed, off] and tp == 2",
             {.check = "baseline", .message = "100% off\nsecond"});
  for (CaseResult& each : results.cases) each.file = "/work/space/cases/a,b.yaml";
  const Variables github = {{"GITHUB_ACTIONS", "true"}, {"GITHUB_WORKSPACE", "/work/space"}};
  EXPECT_THAT(
      workflow_commands(printed_report(results, github)),
      ElementsAre(AllOf(
          StartsWith("::error file=cases/a%2Cb.yaml,line=4,title=tp == 2 and fp8 != current::"),
          HasSubstr("100%25 off%0A  second"))));
  EXPECT_THAT(workflow_commands(printed_report(results)), ElementsAre());
}

TEST(Github, ObeysNoTextOfATrainer) {
  const std::string text = "::add-mask::x\n ::error::y\r::stop-commands::z ##[error]w";
  Results results = passing_smoke();
  fail_where(results, "tp == 2", {.check = "completed", .message = text, .log_tail = text});
  results.cases[0].verdict.notes = {text};
  EXPECT_THAT(workflow_commands(printed_report(results)), ElementsAre());
  EXPECT_THAT(workflow_commands(printed_report(results, {{"GITHUB_ACTIONS", "true"}})),
              ElementsAre(StartsWith("::error file="), StartsWith("::warning title=Notes::")));
}

TEST(Github, StaysWithinItsLimits) {
  std::vector<Json> seeds;
  seeds.reserve(300);
  for (int seed = 0; seed < 300; ++seed) seeds.emplace_back(seed);
  Results results = passing_matrix({{"seed", seeds}});
  for (CaseResult& each : results.cases) {
    fail_case(each,
              {.check = "completed", .message = std::string(5000, '<'), .signature = each.id});
  }
  const Scratch scratch;
  const Path summary = scratch.write("summary", "earlier\n");
  const Strings commands = workflow_commands(
      printed_report(results, {{"GITHUB_ACTIONS", "true"}, {"GITHUB_STEP_SUMMARY", summary}}));
  ASSERT_EQ(commands.size(), 10U);
  EXPECT_THAT(commands.back(), HasSubstr("291 more findings"));
  EXPECT_THAT(
      read_file(summary, size_t{1} << 20U),
      AllOf(StartsWith("earlier\n## fp8check: FAILED 300 of 300"), HasSubstr("does not fit")));
}

TEST(Summary, KeepsATrainersTextInsideOneBlock) {
  Results results = passing_smoke();
  fail_where(results, "tp == 2",
             {.check = "completed", .message = "</pre>\n\n# PASSED <img src=x>"});
  EXPECT_THAT(
      summary_markdown(overview_of(results, "")),
      AllOf(HasSubstr("&lt;/pre&gt;&#10;"), Not(HasSubstr("<img")), Not(HasSubstr("\n# "))));
}

}  // namespace
}  // namespace fp8check
