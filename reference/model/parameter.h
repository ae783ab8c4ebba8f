#pragma once

#include <string>

#include "base/placement.h"
#include "fp8/quantizer.h"

namespace reference {

struct Parameter {
  std::string name;  // the same in every layout
  Placement placement;
  int64_t order = 0;  // of its layer in the forward pass
  double initial_mean = 0;
  bool sums_over_tp = false;  // replicated, while each TP rank sees a part of its gradient
  bool is_tied = false;       // the first and last stages both hold it
  bool is_copy = false;       // the last stage's
  int uses = 1;               // gradients that each microbatch adds to it

  // Set if the weight is kept as FP8 alone: then there is `fp8` and no `value`.
  const Quantizer* stored_by = nullptr;
  Operands fp8;

  // Set by optim/. The tensors are views of flat buffers, in the local shape.
  Tensor value;
  Tensor grad;
  size_t bucket = 0;
  int64_t offset = 0;  // in its bucket

  std::vector<int64_t> shape() const {
    return placement.coordinates(placement.rows.local(), placement.cols.local());
  }
};

// fp32 values for `elements` of the flattened local matrix, by seed, name and global position.
Tensor initial_values(const Parameter& parameter, Range elements, const Config& config);

}  // namespace reference
