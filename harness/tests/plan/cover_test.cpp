#include "harness/plan/cover.h"

#include <gtest/gtest.h>

#include <bit>
#include <random>
#include <set>

namespace fp8check {
namespace {

std::vector<Row> cover_rows(const std::vector<int>& sizes, int strength,
                            const std::vector<Constraint>& constraints = {}) {
  RowSpace space(sizes, constraints);
  return covering_array(space, strength).rows;
}

std::set<Row> combinations_in(const std::vector<Row>& rows, int strength) {
  std::set<Row> combinations;
  for (const Row& row : rows) {
    for (unsigned mask = 0; mask < 1U << row.size(); ++mask) {
      if (std::popcount(mask) != strength) continue;
      Row part = row;
      for (size_t axis = 0; axis < row.size(); ++axis) {
        if ((mask >> axis & 1U) == 0) part[axis] = kOpen;
      }
      combinations.insert(part);
    }
  }
  return combinations;
}

std::vector<Row> allowed_rows(const std::vector<int>& sizes,
                              const std::vector<Constraint>& constraints) {
  std::vector<Row> rows{{}};
  for (const int size : sizes) {
    for (const Row& shorter : std::exchange(rows, {})) {
      for (int value = 0; value < size; ++value) rows.emplace_back(shorter).push_back(value);
    }
  }
  for (const Constraint& constraint : constraints)
    std::erase_if(rows, std::not_fn(constraint.allows));
  return rows;
}

double share_kept(const std::vector<Row>& before, const std::vector<Row>& after) {
  const std::set<Row> kept(after.begin(), after.end());
  const auto count = std::count_if(before.begin(), before.end(),
                                   [&](const Row& row) { return kept.contains(row); });
  return static_cast<double>(count) / static_cast<double>(before.size());
}

}  // namespace

TEST(Cover, HoldsExactlyTheCombinationsThatBruteForceFinds) {
  std::mt19937 random(7);
  const auto below = [&](int bound) { return static_cast<int>(random() % bound); };
  for (int round = 0; round < 30; ++round) {
    const std::vector<int> sizes{1 + below(8), 2, 1 + below(3), 2, 3};
    std::vector<Constraint> constraints;
    for (int i = 0; i < round % 10; ++i) {
      const int a = below(5);
      const int b = (a + 1 + below(4)) % 5;
      constraints.push_back(
          {{a, b}, [a, b, x = below(sizes[a]), y = below(sizes[b])](const Row& row) {
             return row[a] != x || row[b] != y;
           }});
    }
    const int strength = 1 + round % 4;
    RowSpace space(sizes, constraints);
    const Cover cover = covering_array(space, strength);
    const std::vector<Row> allowed = allowed_rows(sizes, constraints);
    const std::set<Row> possible = combinations_in(allowed, strength);
    EXPECT_EQ(combinations_in(cover.rows, strength), possible) << round;
    EXPECT_EQ(cover.covered, possible.size());
    EXPECT_EQ(cover.covered + cover.impossible, count_combinations(sizes, strength));
    for (const Row& row : cover.rows) EXPECT_EQ(std::count(allowed.begin(), allowed.end(), row), 1);
  }
}

TEST(Cover, IsFarSmallerThanTheMatrix) {
  EXPECT_LE(cover_rows(std::vector<int>(10, 2), 2).size(), 10);
  EXPECT_LE(cover_rows(std::vector<int>(10, 3), 2).size(), 24);
  EXPECT_LE(cover_rows({24, 2, 2, 2, 2, 2, 2, 2}, 3).size(), 24 * 8);
}

TEST(Cover, KeepsItsRowsWhenAnAxisGrows) {
  const std::vector<Row> before = cover_rows({12, 2, 2, 3, 2, 4, 2}, 3);
  EXPECT_EQ(share_kept(before, cover_rows({13, 2, 2, 3, 2, 4, 2}, 3)), 1);
  // A fifth value also changes the stages of the long axis's fifth and sixth values, of twelve.
  EXPECT_GE(share_kept(before, cover_rows({12, 2, 2, 3, 2, 5, 2}, 3)), 10.0 / 12);
  EXPECT_GE(share_kept(before, cover_rows({12, 2, 2, 4, 2, 4, 2}, 3)), 0.7);
  EXPECT_EQ(share_kept(cover_rows({3, 3, 3, 3, 3}, 2), cover_rows({3, 4, 3, 3, 3}, 2)), 1);
}

}  // namespace fp8check
