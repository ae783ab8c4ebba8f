#include "fp8/cast.h"

#include "fp8/recipe.h"
#include "tests/support.h"

namespace reference {
namespace {

Tensor wide_ranging(int64_t rows, int64_t cols, at::ScalarType type) {
  at::manual_seed(1);
  const Tensor values =
      at::randn({rows, cols}, at::kDouble) * at::exp2(at::randint(-30, 8, {rows, cols}));
  values[0].zero_();
  return values.to(type);
}

TEST(Cast, TheCpuLoopsEqualThePlainOperators) {
  const Placement placement{Extent::split(60, 1, 3, 2), Extent::split(150, 1, 2)};
  for (const Tile tile : {Tile{}, Tile{1, 0}, Tile{0, 1}, Tile{1, 32}, Tile{32, 1}, Tile{24, 24}}) {
    const Tiling tiling(tile, placement, Numerics(at::kCPU, true));
    for (const at::ScalarType type : {at::kDouble, at::kFloat, at::kBFloat16}) {
      const Tensor values = wide_ranging(20, 75, type);
      const Tensor amax = amax_of(values, tiling);
      ASSERT_TRUE(amax.equal(plain::amax_of(values, tiling)));
      for (const Format* format : {&kE4M3, &kE5M2}) {
        const Tensor scale = ratio_scale(3 * format->max, amax);  // so that some values saturate
        const Tensor codes = encode(values, tiling, scale, *format);
        EXPECT_TRUE(codes.equal(plain::encode(values, tiling, scale, *format)));
        EXPECT_TRUE(decode(codes, tiling, 1 / scale, *format, at::kDouble)
                        .equal(plain::decode(codes, tiling, 1 / scale, *format, at::kDouble)));
      }
    }
  }
}

TEST(Cast, AmaxIgnoresNanButNotInfinity) {
  const Tiling rows({1, 0}, Placement::whole(2, 2), Numerics(at::kCPU, true));
  const Tensor values = at::tensor({NAN, -3.0F, 1.0F, -INFINITY}).view({2, 2});
  EXPECT_THAT(values_of(amax_of(values, rows)), testing::ElementsAre(3, INFINITY));
  EXPECT_THAT(values_of(plain::amax_of(values, rows)), testing::ElementsAre(3, INFINITY));
}

TEST(Cast, KnowsWhichTilesStraddleRanks) {
  const auto straddles = [](Tile tile) {
    return Tiling(tile, {Extent::split(96, 0, 2, 2), Extent::whole(8)}, Numerics(at::kCPU, true))
        .straddles_ranks();
  };
  EXPECT_FALSE(straddles({1, 0}));
  EXPECT_FALSE(straddles({12, 12}));
  EXPECT_TRUE(straddles({16, 16}));  // divides the rank's 48 rows, but not each half of them
  EXPECT_TRUE(straddles({0, 1}));
}

TEST(Cast, RefusesAnotherShape) {
  const Tiling tiling({}, Placement::whole(2, 2), Numerics(at::kCPU, true));
  EXPECT_THAT(failure_of([&] {
                amax_of(at::ones({2, 1}), tiling);
              }),
              testing::HasSubstr("made for [2, 2]"));
}

}  // namespace
}  // namespace reference
