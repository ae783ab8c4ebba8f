// Codes are bytes. Amaxes and scales are fp32 grids, as the tiling lays them out.
#pragma once

#include "fp8/format.h"
#include "fp8/tiling.h"

namespace reference {

at::ScalarType scalar_type(const Format& format);

// Of the values rounded to fp32. NaN is ignored, as in TransformerEngine.
Tensor amax_of(const Tensor& values, const Tiling& tiling);

// Rounds to fp32, multiplies in fp32, clamps to the format's range and rounds to nearest even.
Tensor encode(const Tensor& values, const Tiling& tiling, const Tensor& scale,
              const Format& format);

struct CastExtras {
  bool amax = false;
  bool transposed = false;
};

struct Encoded {
  Tensor codes;
  Tensor amax;
  Tensor transposed;  // the codes, as a contiguous [cols, rows]
};

// encode(), and the extras that are asked for. A GPU makes them all in one pass over the values.
Encoded fused_cast(const Tensor& values, const Tiling& tiling, const Tensor& scale,
                   const Format& format, CastExtras extras);

// `type` is float or double. An undefined `scale_inv` stands for 1.
Tensor decode(const Tensor& codes, const Tiling& tiling, const Tensor& scale_inv,
              const Format& format, at::ScalarType type);

// The same in ATen's operators, for any device. The functions above use these where they have
// no kernel of their own: on GPUs before Ampere.
namespace plain {
Tensor amax_of(const Tensor& values, const Tiling& tiling);
Tensor encode(const Tensor& values, const Tiling& tiling, const Tensor& scale,
              const Format& format);
Tensor decode(const Tensor& codes, const Tiling& tiling, const Tensor& scale_inv,
              const Format& format, at::ScalarType type);
}  // namespace plain

}  // namespace reference
