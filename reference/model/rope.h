#pragma once

#include "base/numerics.h"

namespace reference {

// Rotary positions, in the form that pairs feature i with i + size / 2. Tensors end in [seq, size].
class Rope {
 public:
  Rope(const Numerics& numerics, int64_t seq, int64_t size);

  Tensor forward(const Tensor& x) const;
  Tensor backward(const Tensor& dy) const;

 private:
  Tensor rotate(const Tensor& x, int direction) const;

  Tensor cos_;
  Tensor signed_sin_;  // negative in the first half
};

}  // namespace reference
