#include "optim/gradients.h"
#include "optim/weights.h"
#include "tests/support.h"

namespace reference {
namespace {

using testing::Each;
using testing::ElementsAre;

TEST(Grid, PutsTensorParallelismFastest) {
  const Layout layout{.tp = 2, .cp = 2, .dp = 3, .pp = 2, .ep = 1, .expert_tp = 2};
  const RankGrid grid = layout.dense_grid(19);  // 1 + 2 * (1 + 2 * (1 + 3 * 1))
  EXPECT_THAT(grid.ranks_along({Axis::kTensor}), ElementsAre(18, 19));
  EXPECT_THAT(grid.ranks_along({Axis::kContext, Axis::kData}), ElementsAre(13, 15, 17, 19, 21, 23));
  EXPECT_THAT(grid.ranks_along({Axis::kPipeline}), ElementsAre(7, 19));
}

TEST(Grid, LaysExpertsOverTheSameRanks) {
  Layout layout{.tp = 2, .cp = 2, .dp = 3, .pp = 2, .ep = 4, .expert_tp = 1};
  const RankGrid grid = layout.expert_grid(19);  // 3 + 4 * (1 + 3 * 1)
  EXPECT_THAT(grid.ranks_along({Axis::kExpert}), ElementsAre(16, 17, 18, 19));
  EXPECT_THAT(grid.ranks_along({Axis::kData}), ElementsAre(15, 19, 23));
  EXPECT_THAT(grid.ranks_along({Axis::kPipeline}), ElementsAre(7, 19));
  layout.ep = 8;
  EXPECT_THAT(failure_of([&] { layout.expert_grid(0); }), testing::HasSubstr("it is 12 / 8"));
}

TEST(Groups, ContextRanksShareSamplesAndSumGradients) {
  on_ranks({}, {.tp = 1, .cp = 2, .dp = 2, .pp = 1, .ep = 1, .expert_tp = 1}, [](Rank& rank) {
    EXPECT_EQ(rank.dp.size(), 2);
    EXPECT_EQ(rank.dp.rank(), rank.world.rank() / 2);
    EXPECT_EQ(rank.dense.replicas.size(), 4);
  });
}

// Ranks 0 and 2 hold one expert, and 1 and 3 another. Rank r's gradients are all 2^r. With the
// reduced gradients as masters, a gather brings each rank the sums of its own groups.
TEST(Groups, EachBucketIsReducedAndGatheredOverItsOwn) {
  for (const bool dist_opt : {false, true}) {
    const Layout layout{.tp = 1, .cp = 1, .dp = 4, .pp = 1, .ep = 2, .expert_tp = 1};
    on_ranks({.dp = 4, .dist_opt = dist_opt}, layout, [](Rank& rank) {
      std::deque<Parameter> parameters{{{}, "first", Placement::whole(10, 10), rank.dense},
                                       {{}, "expert", Placement::whole(10, 10), rank.experts},
                                       {{}, "last", Placement::whole(10, 10), rank.dense}};
      const BucketLayout buckets(rank.config, parameters);
      EXPECT_EQ(buckets.buckets().size(), 2);
      Gradients gradients(rank, buckets);
      gradients.begin_step();
      for (const Parameter& parameter : parameters) {
        parameter.grad.fill_(1 << rank.world.rank());
        gradients.mark_complete(parameter);
      }
      gradients.finish();
      const Tensor squares = gradients.squared_norm();
      rank.world.sum("squared norm", squares);
      EXPECT_EQ(squares.item<double>(), 100 * (2 * 15 * 15 + 5 * 5 + 10 * 10));

      const AmaxHistory history(rank, "", kE4M3);
      Weights weights(rank, buckets, history);
      weights.publish(gradients.owned());
      EXPECT_THAT(values_of(parameters[0].value), Each(15));
      EXPECT_THAT(values_of(parameters[1].value), Each(rank.world.rank() % 2 == 0 ? 5 : 10));
    });
  }
}

}  // namespace
}  // namespace reference
