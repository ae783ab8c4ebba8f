#include "base/numerics.h"

namespace reference {

std::vector<Tensor> to_host(std::vector<Tensor> tensors) {
  std::vector<Tensor> remote;
  for (Tensor& tensor : tensors) {
    tensor = dense::contiguous(tensor);
    if (!tensor.is_cpu()) remote.push_back(bytes_of(tensor));
  }
  if (remote.empty()) return tensors;
  const Tensor packed = at::cat(remote).cpu();
  int64_t offset = 0;
  for (Tensor& tensor : tensors) {
    if (tensor.is_cpu()) continue;
    tensor = at::empty(tensor.sizes(), tensor.scalar_type());
    const Tensor bytes = bytes_of(tensor);
    bytes.copy_(packed.narrow(0, offset, bytes.numel()));
    offset += bytes.numel();
  }
  return tensors;
}

}  // namespace reference
