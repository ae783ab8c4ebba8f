#include "optim/buckets.h"

#include "tests/support.h"

namespace reference {
namespace {

TEST(Buckets, AreShardedWithNoRegardToParameters) {
  on_ranks({.dp = 3, .bucket_size = 500, .dist_opt = true}, [](Rank& rank) {
    std::deque<Parameter> parameters{{{}, "a", Placement::whole(1, 10), rank.dense},
                                     {{}, "b", Placement::whole(20, 25), rank.dense},
                                     {{}, "c", Placement::whole(1, 70), rank.dense}};
    const BucketLayout layout(rank.config, parameters);
    // c at 0 and b at 128 close a bucket of 628, which is padded to 768; a has the next alone.
    ASSERT_EQ(layout.buckets().size(), 2);
    EXPECT_EQ(parameters[1].offset, 128);
    EXPECT_EQ(layout.size(), 768 + 384);
    std::vector<int64_t> owned;
    for (const Fragment& fragment : layout.fragments()) owned.push_back(fragment.elements.size);
    const std::vector<std::vector<int64_t>> expected{{70, 128, 10}, {0, 256, 0}, {0, 116, 0}};
    EXPECT_EQ(owned, expected[rank.dp.rank()]);
  });
}

TEST(Placement, CutsAFragmentAtTheEndOfTheGate) {
  const Placement placement{Extent::split(8, 1, 2, 2), Extent::whole(3)};  // rows 2, 3, 6 and 7
  const std::vector<Piece> pieces = placement.pieces({4, 5});
  ASSERT_EQ(pieces.size(), 2);
  const auto summary = [](const Piece& piece) {
    return std::array{piece.rows.begin, piece.run.begin, piece.run.size, piece.source};
  };
  EXPECT_THAT(summary(pieces[0]), testing::ElementsAre(2, 4, 2, 0));
  EXPECT_THAT(summary(pieces[1]), testing::ElementsAre(6, 0, 3, 2));
  EXPECT_EQ(pieces[0].find(3, 2), 1);
  EXPECT_EQ(pieces[1].find(6, 1), 3);
  for (const auto& [row, col] : {std::pair{3, 0}, {4, 0}, {3, 3}})
    EXPECT_EQ(pieces[0].find(row, col), std::nullopt);
}

}  // namespace
}  // namespace reference
