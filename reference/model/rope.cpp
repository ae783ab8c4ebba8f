#include "model/rope.h"

#include "base/integers.h"

namespace reference {

Rope::Rope(const Numerics& numerics, int64_t seq, int64_t size) {
  constexpr double kBase = 10000;
  const int64_t half = divide_exactly(size, 2, "with rope, hidden / heads / 2");
  const Tensor frequencies = at::pow(kBase, at::arange(half, at::kDouble) / -half);
  const Tensor angles = at::outer(at::arange(seq, at::kDouble), frequencies);
  cos_ = numerics.upload(angles.cos().repeat({1, 2}).to(numerics.wide));
  signed_sin_ = numerics.upload(at::cat({-angles.sin(), angles.sin()}, 1).to(numerics.wide));
}

Tensor Rope::forward(const Tensor& x) const {
  return rotate(x, 1);
}

Tensor Rope::backward(const Tensor& dy) const {
  return rotate(dy, -1);
}

Tensor Rope::rotate(const Tensor& x, int direction) const {
  return (x * cos_).addcmul_(x.roll(x.size(-1) / 2, -1), signed_sin_, direction);
}

}  // namespace reference
