#pragma once

#include "device/device.h"

namespace reference {

// Whether cuBLAS has an FP8 kernel for these operands' scales and shapes.
bool fits_tensor_cores(const Factor& a, const Factor& b, const Cuda& cuda);

// a b', by that kernel.
Tensor scaled_product(const Factor& a, const Factor& b, at::ScalarType result,
                      bool fast_accumulation);

}  // namespace reference
