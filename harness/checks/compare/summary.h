// What a golden keeps of a run.
#pragma once

#include <map>
#include <set>
#include <string>

#include "harness/record/record.h"

namespace fp8check {

struct TensorSummary {
  double norm = 0;
  std::string digest;  // for FP8 weights, which have no norm
};

using TensorSummaries = std::map<TensorKey, TensorSummary>;

struct RunSummary {
  Metrics metrics;
  Metrics evaluations;
  TensorSummaries tensors;

  std::set<int> captured_steps() const;
};

// The gradient norm of a skipped step says only that something overflowed, and is left out.
Metrics without_overflows(Metrics metrics, const std::set<int>& skipped);

// Weights, their FP8 bytes, their gradients and buffers at these steps, and the weights that follow
// where the next step is not among them.
RunSummary summarize(const Record& record, const std::set<int>& steps);

}  // namespace fp8check
