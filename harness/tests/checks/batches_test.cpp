// What a comparison says of runs that read different samples.
#include "harness/tests/checks/toy_run.h"

namespace fp8check {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

// `shift` makes its numbers wrong.
ToyRun reading(const std::vector<Strings>& by_rank, double shift, int size = 8, int step = 1) {
  ToyRun run(static_cast<int>(by_rank.size()), true, shift);
  for (int rank = 0; rank < std::ssize(by_rank); ++rank) {
    run.add(rank,
            {{"type", "samples"}, {"step", step}, {"size", size}, {"digests", by_rank[rank]}});
  }
  return run;
}

CheckResult against_whole_batch(const ToyRun& run, int step = 1) {
  const ToyRun whole = reading({{"a", "b", "c", "d", "e", "f"}}, 0, 8, step);
  const FinishedRun baseline = whole.examined();
  return run.check("baseline", {&baseline});
}

TEST(Samples, ThatRanksRepeatAreNamedInThePlaceOfWeights) {
  const CheckResult result = against_whole_batch(reading({{"a", "b", "c"}, {"a", "b", "c"}}, 0.1));
  ASSERT_EQ(result.failures.size(), 1);
  EXPECT_EQ(result.failures[0].role, "samples");
  EXPECT_THAT(result.failures[0].message,
              AllOf(HasSubstr("no rank read samples 3 to 5 of the baseline's 6"),
                    HasSubstr("ranks 0 and 1 read the same 3 samples")));
}

TEST(Samples, ThatTheBaselineLacksAreNamedWithTheirRank) {
  EXPECT_THAT(told(against_whole_batch(reading({{"a", "b", "c"}, {"d", "x", "f"}}, 0.1))),
              AllOf(HasSubstr("no rank read sample 4 of"), Not(HasSubstr("read the same")),
                    HasSubstr("rank 1 read 1 sample that the baseline did not")));
}

TEST(Samples, AreNotBlamedWhereOnlyTheirRanksOrSizesDifferOrTheyComeLater) {
  const auto blames = [](const CheckResult& result) {
    return result.failures.at(0).role == "samples";
  };
  EXPECT_FALSE(blames(against_whole_batch(reading({{"f", "b", "d"}, {"a", "c", "e"}}, 0.1))));
  EXPECT_FALSE(blames(against_whole_batch(reading({{"x"}, {"y"}}, 0.1, 4))));
  EXPECT_FALSE(blames(against_whole_batch(reading({{"x"}, {"y"}}, 0.1, 8, 2), 2)));
}

TEST(Samples, NeverFailARunByThemselves) {
  EXPECT_EQ(told(against_whole_batch(reading({{"x"}, {"y"}}, 0))), "pass");
}

}  // namespace
}  // namespace fp8check
