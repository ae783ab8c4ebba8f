#include "harness/report/terminal.h"

#include <gmock/gmock.h>

#include <sstream>

#include "harness/report/progress.h"
#include "harness/tests/report/made_results.h"

namespace fp8check {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

TEST(TerminalReport, NamesConditionPlaceAndCommand) {
  Results results = passing_matrix(
      {{"dp", {1, 2}}, {"fp8_param_gather", {false, true}}, {"seed", {1, 2}}}, "gather");
  fail_where(results, "dp == 2 and fp8_param_gather",
             {"quantization", 2, "layers.1.fc1.weight", "fp8", 1,
              "4,096 of 16,384 FP8 bytes differ\nfirst at [192, 0]"});
  EXPECT_THAT(printed_report(results), HasSubstr(R"(
FAILED 2 of 8, one cause

  dp == 2 and fp8_param_gather == on        all 2 such cases fail, none of the other 6
    quantization   step 2, layers.1.fc1.weight, rank 1
                   4,096 of 16,384 FP8 bytes differ
                   first at [192, 0]
    reproduce      fp8check run gather/dp=2,fp8_param_gather=on,seed=1
)"));
}

TEST(TerminalReport, HidesNothingBehindAPass) {
  Results results = passing_smoke();
  results.invalid_rows = 5;
  results.cases[0].retries = {"port 29500 was taken"};
  results.cases[1].verdict.notes = results.cases[2].verdict.notes = {"mxfp8 GEMMs were emulated"};
  results.cases[3].verdict.checks.back() = {"golden", Status::kPass, "band only",
                                            "torch 2.10 -> 2.11"};
  results.cases[4].outcome = Outcome::kUnsupported;
  results.cases[4].reason = "needs 2 GPUs";
  EXPECT_THAT(
      printed_report(results),
      AllOf(HasSubstr("PASSED 47 of 48"), HasSubstr("device cpu, transport threads"),
            HasSubstr("5 invalid rows left out"), HasSubstr("port 29500 was taken"),
            HasSubstr("2 cases: mxfp8 GEMMs were emulated"), HasSubstr("band only"),
            HasSubstr("torch 2.10 -> 2.11"), HasSubstr("needs 2 GPUs"), Not(HasSubstr("\x1b"))));
}

TEST(TerminalReport, SaysWhichRunBlockedOthers) {
  Results results = passing_smoke();
  results.support = {results.cases[0]};
  results.support[0].id = "smoke/base";
  fail_case(results.support[0], {.check = "completed", .message = "rank 0 exited with 1"});
  fail_case(results.cases[1], {.check = "baseline"});
  results.cases[1].verdict.blocked_by = "smoke/base";
  EXPECT_THAT(printed_report(results),
              AllOf(HasSubstr("FAILED 1 of 48\n"), HasSubstr("Not blamed"),
                    HasSubstr("smoke/base: completed: rank 0 exited with 1")));
}

TEST(TerminalReport, ShowsEachSymptomOfAGroup) {
  Results results = passing_smoke();
  fail_where(results, "tp == 2 and dp == 1");
  fail_where(results, "tp == 2 and dp == 2", {.check = "replicas", .step = 3});
  EXPECT_THAT(printed_report(results), HasSubstr("12 cases first in replicas, such as at step 3"));
}

TEST(TerminalReport, OffersShrinkWhereBlameIsOpen) {
  Results results = passing_matrix({{"tp", {1, 2}}});
  results.cases[0].config["sp"] = false;
  results.cases[1].config["sp"] = true;
  fail_where(results, "sp");
  EXPECT_THAT(printed_report(results), AllOf(HasSubstr("left open"), HasSubstr("sp == on"),
                                             HasSubstr("fp8check shrink smoke/tp=2")));
}

TEST(Inert, DefusesCommandsAndEscapes) {
  EXPECT_EQ(inert("::error::x\n  ::warning::y\n\u2003::z"),
            "> ::error::x\n  > ::warning::y\n\u2003> ::z");
  EXPECT_EQ(inert("a ###[error]b \x1b[31mred\r::x"), "a ### [error]b red::x");
  EXPECT_EQ(inert(":\x1b[0m:error::x"), "> ::error::x");
  EXPECT_EQ(inert("c10::Error"), "c10::Error");
}

TEST(Progress, PrintsPlainLinesOffATerminal) {
  std::ostringstream out;
  const auto progress = terminal_progress(out, {});
  Results results = passing_smoke();
  progress->begin(results, 50);
  progress->run_started("a");
  progress->run_finished("a", 1);
  progress->case_judged(results.cases[0]);
  fail_case(results.cases[1], {.check = "replicas"});
  progress->case_judged(results.cases[1]);
  progress->notice("::waiting");
  progress->end();
  EXPECT_EQ(out.str(), "Running 48 cases on cpu with threads, and 2 more to compare with\nfail  " +
                           results.cases[1].id + "  (replicas)\n> ::waiting\n");
}

}  // namespace
}  // namespace fp8check
