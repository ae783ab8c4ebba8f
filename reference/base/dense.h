// ATen's simplest operators, for contiguous tensors. On a small CPU tensor nearly all of an
// operator's time goes to dispatch, so there these call a plain loop. On a GPU they call ATen.
//
// They give ATen's bits, except that a float64 sum may go in another order, which its shape fixes.
#pragma once

#include <ATen/core/Tensor.h>

#include <algorithm>

namespace reference::dense {

using at::Tensor;

Tensor empty(at::IntArrayRef sizes, at::ScalarType type, at::Device device);
Tensor empty_like(const Tensor& tensor);
Tensor zeros(at::IntArrayRef sizes, at::ScalarType type, at::Device device);

// The elements from `first` on, in another shape. It shares their memory.
Tensor view(const Tensor& tensor, at::IntArrayRef sizes, int64_t first = 0);
Tensor flat(const Tensor& tensor);

// These take any strides. `as` and `contiguous` return the tensor itself if it is that already.
Tensor as(const Tensor& tensor, at::ScalarType type);
Tensor contiguous(const Tensor& tensor);
Tensor clone(const Tensor& tensor);

// All their elements, one tensor after another, as a vector.
Tensor join(at::TensorList parts);

// Of equally many elements.
void copy(const Tensor& to, const Tensor& from);

// `b` has the shape of the matrix `a`, or is one row [cols], or is one column [rows, 1].
Tensor add(const Tensor& a, const Tensor& b);
Tensor multiply(const Tensor& a, const Tensor& b);
Tensor larger(const Tensor& a, const Tensor& b);
void add_to(const Tensor& a, const Tensor& b);
void multiply_by(const Tensor& a, const Tensor& b);
void subtract_from(const Tensor& a, const Tensor& b);
void raise_to(const Tensor& a, const Tensor& b);

void scale(const Tensor& tensor, double factor);

// Correctly rounded, as ATen's is on a GPU but not on every CPU.
Tensor square_root(const Tensor& tensor);

// [cols], in `type`, and [rows, 1].
Tensor column_sums(const Tensor& matrix, at::ScalarType type);
Tensor row_means(const Tensor& matrix);

// Of all elements, as a scalar.
Tensor total(const Tensor& tensor);
Tensor largest(const Tensor& tensor);
Tensor smallest(const Tensor& tensor);

// A matrix, or a batch of them, as it enters a product.
struct Side {
  const Tensor& values;
  bool is_transposed = false;
};

Tensor product(Side a, Side b);

// `function` of each element of a tensor on the CPU.
template <typename Real, typename Function>
Tensor map(const Tensor& tensor, const Function& function) {
  const Tensor source = contiguous(tensor);
  Tensor result = dense::empty_like(source);
  const auto* from = source.const_data_ptr<Real>();
  std::transform(from, from + source.numel(), result.data_ptr<Real>(), function);
  return result;
}

}  // namespace reference::dense
