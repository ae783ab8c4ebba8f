#include <cfloat>

#include "fp8/amax_history.h"
#include "fp8/recipes.h"
#include "tests/support.h"

namespace reference {
namespace {

std::vector<double> scales_for(RecipeKind recipe, const std::vector<float>& amaxes) {
  return values_of(find_recipe(recipe).scale(*make_cpu(), at::tensor(amaxes), kE4M3, Config()));
}

TEST(Recipes, ScalesStayFiniteAtTheEdges) {
  EXPECT_THAT(scales_for(RecipeKind::kCurrent, {0, INFINITY, 1e-40F, 7}),
              testing::ElementsAre(1, 1, FLT_MAX, 64));
  EXPECT_THAT(scales_for(RecipeKind::kBlock, {0, 7, 7.1F}), testing::ElementsAre(1, 64, 32));
  EXPECT_THAT(scales_for(RecipeKind::kRowwise, {0, 7, 7.1F}), testing::ElementsAre(0x1p48, 64, 32));
  EXPECT_THAT(scales_for(RecipeKind::kMxfp8, {0, 1e-40F, 256, 447, 449, INFINITY}),
              testing::ElementsAre(0x1p127, 0x1p127, 1, 1, 0.5, 0x1p-127));
}

// The scale after each update of one tensor that two ranks see with these amaxes.
void expect_scales(Options config, const std::vector<float>& amaxes,
                   const std::vector<double>& scales) {
  config.dp = 2;
  on_ranks(config, [&](Rank& rank) {
    AmaxHistory history(rank, "forward", kE4M3);
    const int64_t slot = history.add_slot("x", rank.dense);
    history.allocate();
    std::vector<double> seen;
    for (const float amax : amaxes) {
      history.observe(slot, at::tensor({rank.dp.rank() == 1 ? amax : 0}));
      history.observe(slot, at::tensor({amax / 4}));
      history.update();
      seen.push_back(history.scales().scale.item<double>());
    }
    EXPECT_EQ(seen, scales);
  });
}

TEST(DelayedScaling, RemembersForTheLengthOfItsHistory) {
  expect_scales({.fp8_history = 3}, {14, 7, 7, 7}, {32, 32, 32, 64});
  expect_scales({.fp8_history = 1}, {14, 7}, {32, 64});
  expect_scales({.fp8_margin = 2, .fp8_algorithm = AmaxAlgorithm::kMostRecent}, {14, 7}, {8, 16});
}

TEST(DelayedScaling, AnIdleTensorKeepsItsHistory) {
  expect_scales({.fp8_history = 2}, {0, 14, 0, 0, 7, 7}, {1, 32, 32, 32, 32, 64});
}

TEST(DelayedScaling, AnInfinityFreezesTheScaleUntilItIsForgotten) {
  expect_scales({.fp8_history = 2}, {14, INFINITY, 7, 7}, {32, 32, 32, 64});
}

}  // namespace
}  // namespace reference
