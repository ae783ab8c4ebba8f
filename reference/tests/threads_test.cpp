#include "tests/support.h"

namespace reference {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

std::string failure_on(int64_t ranks, const std::function<void(Group&)>& body) {
  return failure_of([&] { on_ranks({.dp = ranks}, [&](Rank& rank) { body(rank.dp); }); });
}

TEST(Threads, SumsInRankOrder) {
  on_ranks({.dp = 4}, [](Rank& rank) {
    const Tensor value = at::tensor({std::array{1e17, 1.0, -1e17, 1.0}.at(rank.dp.rank())});
    rank.dp.sum("x", value);
    EXPECT_THAT(values_of(value), ElementsAre(1));  // the first 1 is absorbed, and the second not
  });
}

TEST(Threads, GathersScattersAndTakesMaxima) {
  on_ranks({.dp = 3}, [](Rank& rank) {
    const double own = rank.dp.rank();
    EXPECT_THAT(values_of(rank.dp.start_gather("g", at::tensor({own})).wait()),
                ElementsAre(0, 1, 2));
    EXPECT_THAT(values_of(rank.dp.start_reduce_scatter("s", at::arange(3) + own).wait()),
                ElementsAre(3 + 3 * own));
    const Tensor largest = at::tensor({own, -own});
    rank.dp.max("m", largest);
    EXPECT_THAT(values_of(largest), ElementsAre(2, 0));
  });
}

TEST(Threads, PoisonsAResultUntilItIsAwaited) {
  on_ranks({.dp = 2}, [](Rank& rank) {
    const Tensor value = at::ones({2});
    Pending pending = rank.dp.start_sum("x", value, "overlap");
    rank.world.sum("both have started", at::ones({1}));
    EXPECT_TRUE(value.isnan().all().item<bool>());
    EXPECT_THAT(values_of(pending.wait()), ElementsAre(2, 2));
  });
}

TEST(Threads, CountsAnOverlapOnlyIfTheRankComputedBeforeItsWait) {
  on_ranks({.dp = 2}, [](Rank& rank) {
    rank.dp.start_sum("x", at::ones({1}), "awaited at once").wait();
    Pending pending = rank.dp.start_sum("y", at::ones({1}), "overlapped");
    rank.features.note_computation();
    pending.wait();
    pending.wait();
    EXPECT_EQ(rank.features.counts(), (Features::Counts{{"dp", 2}, {"overlapped", 1}}));
  });
}

TEST(Threads, RefusesAnInputChangedInFlight) {
  const auto gather = [](Group& group) {
    const Tensor part = at::ones({2});
    Pending pending = group.start_gather("weights", part, "overlap");
    part.add_(1);
    pending.wait();
  };
  EXPECT_THAT(failure_on(2, gather), AllOf(HasSubstr("'weights'"), HasSubstr("changed in flight")));
  const auto sum = [](Group& group) {
    const Tensor value = at::ones({2});
    Pending pending = group.start_sum("bucket", value, "overlap");
    value.zero_();
    pending.wait();
  };
  EXPECT_THAT(failure_on(2, sum), HasSubstr("changed in flight"));
}

TEST(Threads, RefusesWorkThatIsNeverAwaited) {
  EXPECT_THAT(failure_on(2, [](Group& group) { group.start_sum("x", at::ones({1}), "overlap"); }),
              HasSubstr("sum 'x' of Float[1] was never awaited"));
}

TEST(Threads, NamesBothSidesOfAMismatch) {
  EXPECT_THAT(failure_on(2, [](Group& group) { group.sum("x", at::ones({2 + group.rank()})); }),
              AllOf(HasSubstr("rank 0 has sum 'x' of Float[2]"),
                    HasSubstr("rank 1 has sum 'x' of Float[3]")));
  EXPECT_THAT(
      failure_on(2, [](Group& group) { group.sum(group.rank() == 0 ? "a" : "b", at::ones({1})); }),
      HasSubstr("mismatched calls in group dp"));
}

TEST(Threads, MatchesMessagesByOrderAlone) {
  const auto swapped = [](Group& group) {
    const bool sends = group.rank() == 0;
    const int peer = 1 - group.rank();
    group.start_exchange({{sends, peer, sends ? "a" : "b", at::ones({1})},
                          {sends, peer, sends ? "b" : "a", at::ones({1})}},
                         nullptr);
  };
  EXPECT_THAT(failure_on(2, swapped), HasSubstr("mismatched calls"));
}

TEST(Threads, ReportsADeadlockWithEachRanksCall) {
  const auto both_send = [](Group& group) {
    group.start_exchange({{true, 1 - group.rank(), "x", at::ones({1})}}, nullptr);
  };
  EXPECT_THAT(failure_on(2, both_send),
              AllOf(HasSubstr("deadlock: rank 0 waits in"), HasSubstr("rank 1 waits in"),
                    HasSubstr("from 1 to 0 for message 'x'")));
  const auto one_skips = [](Group& group) {
    if (group.rank() != 1) group.sum("x", at::ones({1}));
  };
  EXPECT_THAT(failure_on(3, one_skips),
              AllOf(HasSubstr("deadlock"), HasSubstr("rank 1 has finished")));
}

TEST(Threads, BlamesTheRankThatFailedFirst) {
  try {
    on_ranks({.dp = 4}, [](Rank& rank) {
      if (rank.dp.rank() == 2) fail("out of luck");
      rank.dp.sum("x", at::ones({1}));
    });
    FAIL() << "no failure";
  } catch (const RankError& error) {
    EXPECT_EQ(error.rank, 2);
    EXPECT_STREQ(error.what(), "out of luck");
  }
}

}  // namespace
}  // namespace reference
