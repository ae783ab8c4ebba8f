// Megatron prints the mean loss since its last line, where TensorBoard has each step's own. Recent
// versions also print the first step, and count it again in the second line.
#pragma once

#include "harness/record/metrics.h"

namespace fp8check {

// Where a line of the log is nearer to the mean of `other` over the steps that it may cover than to
// `other`'s own value, `other` gets that mean. Gives how many steps were changed.
int match_logged_means(const Readings& log, Readings& other);

}  // namespace fp8check
