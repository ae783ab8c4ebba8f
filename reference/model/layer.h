#pragma once

#include "model/attention.h"
#include "model/mlp.h"

namespace reference {

// One pre-norm transformer layer.
class Layer {
 public:
  Layer(ModelState& state, Section section);

  Tensor forward(const Tensor& x, const Pass& pass);
  Tensor backward(const Tensor& dy, const Pass& pass);

 private:
  ModelState& state_;
  std::string name_;
  Norm norm1_;
  Attention attention_;
  Dropout dropout1_;
  Norm norm2_;
  std::unique_ptr<FeedForward> mlp_;
  Dropout dropout2_;
};

}  // namespace reference
