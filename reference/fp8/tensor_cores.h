#pragma once

#include "fp8/quantizer.h"

namespace reference {

// An operand seen as [outer, contraction].
struct Factor {
  const Operand& operand;
  bool is_transposed;

  Tensor oriented(const Tensor& matrix) const { return is_transposed ? matrix.t() : matrix; }
  int64_t outer() const { return operand.data.size(is_transposed ? 1 : 0); }
  int64_t contraction() const { return operand.data.size(is_transposed ? 0 : 1); }
};

// Whether this GPU has a kernel for these FP8 operands' scaling and shapes.
bool fits_tensor_cores(const Factor& a, const Factor& b, const Cuda& cuda);

// a b'
Tensor multiply_on_tensor_cores(const Factor& a, const Factor& b, at::ScalarType result,
                                bool fast_accumulation);

}  // namespace reference
