#pragma once

#include "model/linear.h"

namespace reference {

// fc2(gelu(fc1(x))), or with SwiGLU fc2(silu(gate) * up), where fc1 gives [gate, up].
class Mlp {
 public:
  Mlp(ModelState& state, Section& section, const ParameterGroups& groups);

  Tensor forward(const Tensor& x, const Pass& pass);
  Tensor backward(const Tensor& dy, const Pass& pass);

 private:
  const Numerics& numerics_;
  bool is_gated_;
  Linear fc1_;
  Linear fc2_;
};

}  // namespace reference
