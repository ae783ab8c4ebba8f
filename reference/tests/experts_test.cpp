#include "model/moe/router.h"
#include "model/moe/routes.h"
#include "tests/support.h"

namespace reference {
namespace {

using testing::ElementsAre;

TEST(Router, GivesATieToTheFirstExpertWhateverTheNoise) {
  const Tensor scores =
      at::tensor({0.25, 0.5, 0.5 + 1e-16, 0.5 + 1e-9, 0.25, 0.5 + 1e-16, 0.5, 0.5 + 1e-9});
  EXPECT_THAT(values_of(choose_largest(scores.view({2, 4}), 3)), ElementsAre(3, 1, 2, 3, 1, 2));
}

TEST(Router, ChoosesDifferentExpertsAmongScoresThatAreNotFinite) {
  const double nan = std::numeric_limits<double>::quiet_NaN();
  const double infinity = std::numeric_limits<double>::infinity();
  const Tensor scores = at::tensor({nan, nan, nan, infinity, -infinity, 1.0});
  EXPECT_THAT(values_of(choose_largest(scores.view({2, 3}), 2)), ElementsAre(0, 1, 0, 1));
}

// Rank 0 has the tokens 0 and 3, and rank 1 has 1 and 2. Both hold both experts.
TEST(Routes, NumberAnExpertsRowsAsOneRankWould) {
  on_ranks({.seq = 4, .experts = 2, .topk = 1, .cp = 2}, [](Rank& rank) {
    const Tensor choices = at::tensor({1, 1, 1, 0}, at::kLong).view({4, 1});
    const Wave wave = plan_waves(rank, choices, {}, 2).front();
    const bool is_first = rank.cp.rank() == 0;
    EXPECT_EQ(wave.segments.at(0).size(), is_first ? 0 : 1);
    const Microbatch& second = wave.segments.at(1).batch;
    EXPECT_THAT(second.routed, ElementsAre(0, 1, 3));
    EXPECT_EQ(second.rows_or(0).indices(),
              is_first ? std::vector<int64_t>({0, 2}) : std::vector<int64_t>({1}));
  });
}

TEST(ContextShare, GivesEveryRankEquallyManyPairsOfQueryAndKey) {
  for (int64_t rank = 0; rank < 3; ++rank) {
    int64_t pairs = 0;
    for (const int64_t query : context_share(12, rank, 3).indices()) pairs += query + 1;
    EXPECT_EQ(pairs, 12 * 13 / 2 / 3);
  }
}

}  // namespace
}  // namespace reference
