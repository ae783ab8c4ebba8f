// Shared by the .cu files.
#pragma once

#include <cuda_fp8.h>

#include "device/launch.h"

namespace reference::gpu {

inline unsigned blocks_for(int64_t count, int each) {
  return static_cast<unsigned>((count + each - 1) / each);
}

__device__ inline int64_t tile_of(const Matrix& matrix, int64_t row, int64_t col) {
  return (matrix.row_tiles ? matrix.row_tiles[row] * matrix.grid_cols : 0) +
         (matrix.col_tiles ? matrix.col_tiles[col] : 0);
}

__device__ inline __nv_fp8_interpretation_t interpretation_of(Fp8Type type) {
  switch (type) {
    case Fp8Type::kE4M3:
      return __NV_E4M3;
    case Fp8Type::kE5M2:
      return __NV_E5M2;
  }
  __trap();
  return {};
}

}  // namespace reference::gpu
