// Hands tensors to the GPU's kernels. fp8/cast.h says what each function computes.
#pragma once

#include "fp8/cast.h"
#include "fp8/tensor_cores.h"

namespace reference::gpu {

// Whether the tensor is on a GPU for which the kernels are built: compute capability 8.0 or more.
bool has_kernels(const Tensor& tensor);

// In one launch. Shapes are checked by the caller. An undefined `scale` gives no codes.
Encoded cast(const Tensor& values, const Tiling& tiling, const Tensor& scale, const Format& format,
             CastExtras extras);

Tensor decode(const Tensor& codes, const Tiling& tiling, const Tensor& scale_inv,
              const Format& format, at::ScalarType type);

// a b' in float64, as fp8/gemm.cpp emulates it. It is one launch, and slow for large matrices.
Tensor multiply(const Factor& a, const Factor& b);

Tensor ratio_scale(float limit, const Tensor& amax);

}  // namespace reference::gpu
