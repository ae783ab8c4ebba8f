// How one metric differs between two runs.
#pragma once

#include "harness/checks/compare/limits.h"

namespace fp8check {

// The largest finite magnitude.
double largest_reading(const Readings& readings);

// As a share of `theirs`, or of `ours` where that is 0.
double relative_difference(double ours, double theirs);

// Over the steps that both have.
struct SeriesDifference {
  int shared = 0;
  int beyond = 0;  // steps outside the limit
  int first_step = 0;
  double allowed_at_first = 0;  // relative, as the next
  double largest = 0;
  int largest_step = 0;
};

SeriesDifference series_difference(const Readings& ours, const Readings& theirs,
                                   const Limit& limit);

}  // namespace fp8check
