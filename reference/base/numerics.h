#pragma once

#include <ATen/ATen.h>

#include <cstring>
#include <vector>

#include "base/dense.h"

namespace reference {

using at::Tensor;

// Where a rank computes, and in which types.
struct Numerics {
  Numerics(at::Device where, bool is_exact)
      : device(where),
        exact(is_exact),
        model(is_exact ? at::kDouble : at::kBFloat16),
        wide(is_exact ? at::kDouble : at::kFloat) {}

  at::TensorOptions options(at::ScalarType type) const { return at::device(device).dtype(type); }

  // Does not wait for the device: CUDA has copied pageable memory by the time the call returns.
  Tensor upload(const Tensor& host) const {
    if (device.is_cpu()) return host;
    return host.to(options(host.scalar_type()), /*non_blocking=*/true);
  }

  template <typename Value>
  Tensor upload(const std::vector<Value>& values) const {
    return upload(at::tensor(at::ArrayRef<Value>(values)));
  }

  at::Device device;
  bool exact;
  at::ScalarType model;  // activations, and the weights that layers use
  at::ScalarType wide;   // masters, gradients, and the inside of norms, attention and the loss
};

// The bytes of a contiguous tensor, as a vector.
inline Tensor bytes_of(const Tensor& tensor) {
  return dense::flat(tensor).view(at::kByte);
}

// All bits set is a NaN in every floating-point type, FP8 included.
inline void poison(const Tensor& tensor) {
  if (tensor.numel() == 0) return;
  if (tensor.is_cpu() && tensor.is_contiguous()) {
    std::memset(tensor.data_ptr(), 0xFF, tensor.nbytes());
  } else {
    bytes_of(tensor).fill_(0xFF);
  }
}

// Contiguous host tensors with the same values, for one copy from the device in all.
std::vector<Tensor> to_host(std::vector<Tensor> tensors);

}  // namespace reference
