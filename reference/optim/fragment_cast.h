#pragma once

#include <vector>

#include "optim/buckets.h"

namespace reference {

// One orientation of one FP8 weight, as far as this rank owns it.
struct FragmentCast {
  const Fragment* fragment;
  bool is_columnwise;
  Operand operand;  // the scales of the whole local weight, and the codes of the fragment
};

// Quantizes this rank's fragments of the weights that are kept as FP8, to the very bytes that a
// cast of each whole weight would give. All their holders must call it, also those that own
// nothing. `weights` is the optimizer's flat state, already rounded to the model's type.
std::vector<FragmentCast> cast_fragments(Rank& rank, const BucketLayout& layout,
                                         const Tensor& weights, const AmaxHistory& history);

}  // namespace reference
