#include "harness/record/geometry.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>
#include <random>

namespace fp8check {
namespace {

// The global index of each element of the region, by plain enumeration.
std::vector<int64_t> enumerate_region(const Region& region) {
  std::vector<int64_t> inside{0};
  for (size_t axis = 0; axis < region.shape.size(); ++axis) {
    std::vector<int64_t> next;
    for (const int64_t outer : inside) {
      for (int64_t i = 0; i < region.size[axis]; ++i)
        next.push_back(outer * region.shape[axis] + region.offset[axis] + i);
    }
    inside = next;
  }
  return {inside.begin() + region.first, inside.begin() + region.first + region.count};
}

TEST(Geometry, RandomFragmentsMapBothWays) {
  std::mt19937 random(2);
  const auto below = [&](int64_t bound) { return static_cast<int64_t>(random() % bound); };
  for (int round = 0; round < 500; ++round) {
    Region region;
    for (int64_t axis = below(4); axis > 0; --axis) {
      region.shape.push_back(1 + below(4));
      region.offset.push_back(below(region.shape.back()));
      region.size.push_back(1 + below(region.shape.back() - region.offset.back()));
    }
    region.first = below(product(region.size));
    region.count = 1 + below(product(region.size) - region.first);
    const std::vector<int64_t> expected = enumerate_region(region);

    std::vector<int64_t> walked;
    region.for_each_stretch(3, [&](const Stretch& part) {
      for (int64_t i = 0; i < part.length; ++i) walked.push_back(part.global + i);
    });
    ASSERT_EQ(walked, expected);
    for (int64_t global = 0; global < product(region.shape); ++global) {
      const int64_t local = std::find(expected.begin(), expected.end(), global) - expected.begin();
      ASSERT_EQ(region.at_global(global).value_or(Stretch{.local = region.count}).local, local);
    }
  }
}

TEST(Geometry, RandomGridsGiveEachElementItsTile) {
  std::mt19937 random(3);
  const auto below = [&](int64_t bound) { return static_cast<int64_t>(random() % bound); };
  for (int round = 0; round < 500; ++round) {
    const Extents box{1 + below(7), 1 + below(7)};
    const Tile tile{1 + below(4), 1 + below(4)};
    const Tile inset{below(tile[0]), below(tile[1])};
    const TileGrid grid(box, tile, inset);
    std::vector<float> numbers(grid.count());
    std::iota(numbers.begin(), numbers.end(), 0.0F);
    const int64_t first = below(product(box));
    std::vector<float> expanded(product(box) - first);
    grid.expand(numbers, first, std::ssize(expanded), expanded.data());

    const int64_t across = (inset[1] + box[1] + tile[1] - 1) / tile[1];
    for (int64_t at = first; at < product(box); ++at) {
      ASSERT_EQ(expanded[at - first],
                (at / box[1] + inset[0]) / tile[0] * across + (at % box[1] + inset[1]) / tile[1]);
    }
    if (first > 0) continue;
    std::vector<float> amax(grid.count());
    grid.fold(expanded.data(), 0, std::ssize(expanded), amax);
    ASSERT_EQ(amax, numbers);
  }
}

}  // namespace
}  // namespace fp8check
