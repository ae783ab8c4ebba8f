#pragma once

#include "model/state.h"

namespace reference {

// LayerNorm or RMSNorm over the last dimension. The result has the input's type.
class Norm {
 public:
  Norm(ModelState& state, const Module& module, int64_t size, bool sums_over_tp);

  Tensor forward(const Tensor& x, const Pass& pass);
  Tensor backward(const Tensor& dy, const Pass& pass);

 private:
  ModelState& state_;
  bool centers_;
  Parameter& weight_;
  Parameter* bias_ = nullptr;
};

}  // namespace reference
