// Finds each traced row of one run in another run of any layout, and measures how they differ.
//
// A row is compared with the nearest row of the other run that it could be: one of the same sample
// and token where both runs know those, and else any. A piece that is narrower than the other's
// rows is taken for the tensor-parallel shard that fits best.
#pragma once

#include <optional>
#include <vector>

#include "harness/diagnose/trace/trace.h"

namespace fp8check {

// Between our values a and their values b. A NaN or infinity that only one has makes all infinite.
struct Gap {
  double distance = 0;  // |a - b| / |b|
  double gain = 0;      // a.b / b.b - 1
  double largest = 0;   // difference, as a share of their largest value
  int64_t count = 0;

  const TracedPiece* piece = nullptr;  // of ours
  std::optional<RowId> worst_row;
};

// One for each of our pieces, whose values are divided by `factor`. With `addends` above 1, the
// pieces of that many neighbouring ranks are summed first. Empty where nothing can be aligned.
std::vector<Gap> gaps_between(const TracedPort& ours, const TracedPort& theirs, double factor,
                              int addends = 1);

// Of the root mean squares.
double size_ratio(const TracedPort& ours, const TracedPort& theirs);

// Between the sums of all boxes, after ours is divided by `factor` and by the whole number, or its
// reciprocal, that replicas on one side could explain.
std::optional<Gap> gap_between(const TracedWeight& ours, const TracedWeight& theirs, double factor);

// Of two whole tensors of one shape.
Gap gap_between(const Tensor& ours, const Tensor& theirs);

}  // namespace fp8check
