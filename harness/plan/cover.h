// Covering arrays under constraints.
#pragma once

#include <vector>

#include "harness/plan/row_space.h"

namespace fp8check {

struct Cover {
  std::vector<Row> rows;
  int64_t covered = 0;     // combinations of `strength` values that the rows hold
  int64_t impossible = 0;  // those that no allowed row holds
};

// The number of combinations of `strength` values. A double, since it may be vast.
double count_combinations(const std::vector<int>& sizes, int strength);

// Allowed rows that hold every possible combination of `strength` values, at most the number of
// axes. Rows are built in stages that use ever later values of each axis, so a value that is
// appended to an axis leaves the earlier stages as they were.
Cover covering_array(RowSpace& space, int strength);

}  // namespace fp8check
