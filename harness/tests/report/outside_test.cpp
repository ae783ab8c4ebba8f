// Failures that no option of the case caused.
#include <gmock/gmock.h>

#include "harness/report/blame.h"
#include "harness/tests/report/made_results.h"
#include "harness/tests/support/scratch.h"

namespace fp8check {

using testing::HasSubstr;

TEST(Outside, NoAxisIsBlamedAndARealFaultBesideItKeepsItsCondition) {
  for (const auto& [outside, title] :
       Variables{{"exit", "an abort at exit"}, {"machine", "a limit of the machine"}}) {
    Results results = passing_smoke();
    fail_where(results, "dp == 2 and tp == 1",
               {.check = "completed", .message = "why", .signature = "fixed", .outside = outside});
    fail_where(results, "tp == 2 and fp8 == current");
    const Scratch folder;
    write_results(results, folder.path());
    const Results stored = read_results(folder.path());
    const std::vector<Group> groups = blame(stored);
    ASSERT_EQ(groups.size(), 2);
    EXPECT_EQ(groups[0].when, "true");
    EXPECT_EQ(groups[1].when, "tp == 2 and fp8 == current");
    EXPECT_THAT(printed_report(stored),
                testing::AllOf(HasSubstr(title), HasSubstr("12 cases, and no option is to blame")));
  }
}

TEST(Outside, AWrongNumberInARunThatAbortedAtExitIsStillBlamed) {
  Results results = passing_smoke();
  fail_where(results, "tp == 2");
  fail_where(results, "tp == 2 and dp == 2",
             {.check = "completed", .signature = "x", .outside = "exit"});
  const std::vector<Group> groups = blame(results);
  ASSERT_EQ(groups.size(), 1);
  EXPECT_EQ(groups[0].when, "tp == 2");
}

}  // namespace fp8check
