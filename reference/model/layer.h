#pragma once

#include "model/attention.h"
#include "model/mlp.h"

namespace reference {

// Where a transformer layer starts in the forward pass. The embedding is at 0.
inline int64_t order_of_layer(int64_t layer) {
  return 10 * (layer + 1);
}

// One pre-norm transformer layer. `index` counts over the whole model.
class Layer {
 public:
  Layer(ModelState& state, int64_t index);

  Tensor forward(const Tensor& x, const Pass& pass);
  Tensor backward(const Tensor& dy, const Pass& pass);

 private:
  std::string prefix_;
  Norm norm1_;
  Attention attention_;
  Dropout dropout1_;
  Norm norm2_;
  Mlp mlp_;
  Dropout dropout2_;
};

}  // namespace reference
