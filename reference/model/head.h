#pragma once

#include "model/embedding.h"
#include "model/linear.h"
#include "model/norm.h"

namespace reference {

// The final norm, the logits and the cross entropy, with the vocabulary split over TP.
class Head {
 public:
  // `embedding` is null unless this chunk also has that.
  Head(ModelState& state, Section section, Embedding* embedding);

  // The microbatch's share of the global batch's mean loss, as a scalar.
  Tensor forward(const Tensor& x, const Pass& pass);
  Tensor backward(const Pass& pass);

 private:
  Rank& rank_;
  Norm norm_;
  Module module_;
  Parameter& weight_;
  Linear logits_;
};

}  // namespace reference
