#include "device/device.h"
#include "tests/support.h"

namespace reference {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

Tiling tiling_of(Tile tile, const Placement& placement) {
  return {tile, placement, Numerics(at::kCPU, true)};
}

TEST(Cast, AmaxIgnoresNanButNotInfinity) {
  const Tiling rows = tiling_of({1, 0}, Placement::whole(2, 2));
  const Tensor values = at::tensor({NAN, -3.0F, 1.0F, -INFINITY}).view({2, 2});
  EXPECT_THAT(values_of(make_cpu()->amax_of(values, rows)), ElementsAre(3, INFINITY));
  EXPECT_THAT(values_of(Device(at::kCPU).amax_of(values, rows)), ElementsAre(3, INFINITY));
}

TEST(Cast, KnowsWhichTilesStraddleRanks) {
  const auto straddles = [](Tile tile) {
    return tiling_of(tile, {Extent::split(96, 0, 2, 2), Extent::whole(8)}).straddles_ranks();
  };
  EXPECT_FALSE(straddles({1, 0}));
  EXPECT_FALSE(straddles({12, 12}));
  EXPECT_TRUE(straddles({16, 16}));  // divides the rank's 48 rows, but not each half of them
  EXPECT_TRUE(straddles({0, 1}));
}

TEST(Cast, RefusesAnotherShape) {
  const Tiling tiling = tiling_of({}, Placement::whole(2, 2));
  EXPECT_THAT(failure_of([&] {
                make_cpu()->amax_of(at::ones({2, 1}), tiling);
              }),
              HasSubstr("made for [2, 2]"));
}

TEST(Format, FourBitsAreCastAlikeByTheLoopsAndByATen) {
  EXPECT_THAT(std::vector(kE2M1.values.begin(), kE2M1.values.begin() + 8),
              ElementsAre(0, 0.5, 1, 1.5, 2, 3, 4, 6));
  const Tensor values =
      at::tensor({0.25F, 0.26F, 0.75F, 1.25F, -1.75F, 2.5F, 3.5F, -5.0F, 5.1F, -1e9F}).unsqueeze(0);
  const Tiling tiling = tiling_of({}, Placement::whole(1, 10));
  const Tensor one = at::ones({1, 1});
  const Device plain(at::kCPU);
  const std::unique_ptr<Device> loops = make_cpu();
  for (const Device* device : std::array<const Device*, 2>{&plain, loops.get()}) {
    const Tensor codes = device->encode(values, tiling, one, kE2M1, {}).codes;
    EXPECT_THAT(values_of(codes), ElementsAre(0, 1, 2, 2, 0x84, 4, 6, 0x86, 7, 0x87));
    EXPECT_THAT(values_of(device->decode({codes, tiling, kE2M1}, at::kFloat)),
                ElementsAre(0, 0.5, 1, 1, -2, 2, 4, -4, 6, -6));
  }
  const Tensor draws = at::full({1, 10}, 0.51F);
  EXPECT_THAT(values_of(plain.encode_stochastically(values, tiling, one, kE2M1, draws)),
              ElementsAre(0, 1, 1, 2, 0x83, 4, 5, 0x86, 7, 0x87));
}

}  // namespace
}  // namespace reference
