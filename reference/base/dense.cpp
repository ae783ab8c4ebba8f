// Making, viewing and copying. dense_math.cpp has the arithmetic.
#include "base/dense.h"

#include <ATen/ATen.h>
#include <ATen/EmptyTensor.h>

#include <cstring>

#include "base/kernels.h"

namespace reference::dense {
namespace {

// Copies the dimensions from `dim` on, of which the last is dense. Returns the end of `to`.
char* gather_rows(const Tensor& source, int64_t dim, const char* from, char* to) {
  const int64_t width = source.element_size();
  const int64_t size = source.sizes()[dim];
  if (dim == source.dim() - 1) return std::copy_n(from, size * width, to);
  const int64_t step = source.strides()[dim] * width;
  for (int64_t i = 0; i < size; ++i) to = gather_rows(source, dim + 1, from + i * step, to);
  return to;
}

}  // namespace

Tensor empty(at::IntArrayRef sizes, at::ScalarType type, at::Device device) {
  if (device.is_cpu()) return at::detail::empty_cpu(sizes, type);
  return at::empty(sizes, at::device(device).dtype(type));
}

Tensor empty_like(const Tensor& tensor) {
  return empty(tensor.sizes(), tensor.scalar_type(), tensor.device());
}

Tensor zeros(at::IntArrayRef sizes, at::ScalarType type, at::Device device) {
  Tensor tensor = empty(sizes, type, device);
  if (!device.is_cpu()) return tensor.zero_();
  if (tensor.numel() > 0) std::memset(tensor.data_ptr(), 0, tensor.nbytes());
  return tensor;
}

Tensor view(const Tensor& tensor, at::IntArrayRef sizes, int64_t first) {
  Tensor alias = at::detail::make_tensor<c10::TensorImpl>(
      c10::TensorImpl::VIEW, c10::Storage(tensor.storage()), tensor.key_set(), tensor.dtype());
  alias.unsafeGetTensorImpl()->set_sizes_contiguous(sizes);
  alias.unsafeGetTensorImpl()->set_storage_offset(tensor.storage_offset() + first);
  TORCH_CHECK(tensor.is_contiguous() && first >= 0 && first + alias.numel() <= tensor.numel(),
              "a view ", sizes, " from element ", first, " does not fit a tensor ", tensor.sizes(),
              " with strides ", tensor.strides());
  return alias;
}

Tensor flat(const Tensor& tensor) {
  return view(tensor, {tensor.numel()});
}

Tensor as(const Tensor& tensor, at::ScalarType type) {
  const at::ScalarType own = tensor.scalar_type();
  if (own == type) return tensor;
  const bool widens = own == at::kBFloat16 && type == at::kFloat;
  const bool narrows = own == at::kFloat && type == at::kBFloat16;
  if (!tensor.is_cpu() || !tensor.is_contiguous() || !(widens || narrows)) return tensor.to(type);
  Tensor result = empty(tensor.sizes(), type, at::kCPU);
  if (widens) {
    widen_kernel(static_cast<const uint16_t*>(tensor.const_data_ptr()), tensor.numel(),
                 result.data_ptr<float>());
  } else {
    narrow_kernel(tensor.const_data_ptr<float>(), tensor.numel(),
                  static_cast<uint16_t*>(result.data_ptr()));
  }
  return result;
}

Tensor contiguous(const Tensor& tensor) {
  return tensor.is_contiguous() ? tensor : dense::clone(tensor);
}

Tensor clone(const Tensor& tensor) {
  Tensor result = dense::empty_like(tensor);
  if (tensor.is_contiguous()) {
    dense::copy(result, tensor);
  } else if (tensor.is_cpu() && tensor.strides().back() == 1) {
    gather_rows(tensor, 0, static_cast<const char*>(tensor.const_data_ptr()),
                static_cast<char*>(result.data_ptr()));
  } else {
    result.copy_(tensor);
  }
  return result;
}

Tensor join(at::TensorList parts) {
  const Tensor& first = parts.front();
  if (!first.is_cpu()) {
    std::vector<Tensor> vectors;
    for (const Tensor& part : parts) vectors.push_back(flat(part));
    return at::cat(vectors);
  }
  int64_t size = 0;
  for (const Tensor& part : parts) {
    TORCH_CHECK(part.is_contiguous() && part.dtype() == first.dtype() && part.is_cpu(),
                "tensors to be joined must be contiguous and of one kind");
    size += part.numel();
  }
  Tensor joined = empty({size}, first.scalar_type(), at::kCPU);
  auto* to = static_cast<char*>(joined.data_ptr());
  for (const Tensor& part : parts)
    to = std::copy_n(static_cast<const char*>(part.const_data_ptr()), part.nbytes(), to);
  return joined;
}

void copy(const Tensor& to, const Tensor& from) {
  TORCH_CHECK(to.numel() == from.numel() && to.is_contiguous() && from.is_contiguous(), "a tensor ",
              from.sizes(), " cannot be copied into one ", to.sizes());
  if (to.numel() == 0) return;
  if (to.is_cpu() && from.is_cpu() && to.dtype() == from.dtype()) {
    std::memmove(to.data_ptr(), from.const_data_ptr(), to.nbytes());
  } else {
    flat(to).copy_(flat(from));
  }
}

}  // namespace reference::dense
