#pragma once

#include <string>

#include "base/random.h"
#include "model/pass.h"

namespace reference {

// The mask is a function of seed, name, sample and global position, so the backward pass and a
// replay draw it again, and every layout draws the same.
class Dropout {
 public:
  // For activations between the layers, of which the rank holds its own tokens.
  static Dropout of_tokens(Rank& rank, const std::string& name);

  // `held` is the rank's among the elements of a microbatch.
  Dropout(Rank& rank, const std::string& name, Extent held);

  // Serves the forward and the backward pass.
  Tensor operator()(const Tensor& x, const Pass& pass) const;

 private:
  Rank& rank_;
  Random random_;
  Extent held_;
};

}  // namespace reference
