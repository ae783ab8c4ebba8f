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

  // For attention probabilities, of which the rank holds its own heads of each sample.
  static Dropout of_heads(Rank& rank, const std::string& name);

  // Serves the forward and the backward pass.
  Tensor operator()(const Tensor& x, const Pass& pass) const;

 private:
  Dropout(Rank& rank, const std::string& name, int64_t per_sample, Extent held);

  Rank& rank_;
  Random random_;
  int64_t per_sample_;  // elements of the global tensor
  Extent held_;         // among a microbatch's elements
};

}  // namespace reference
