// Shared by the .cu files.
#pragma once

#include "device/launch.h"

namespace reference::gpu {

inline unsigned blocks_for(int64_t count, int each) {
  return static_cast<unsigned>((count + each - 1) / each);
}

__device__ inline int64_t tile_of(const Matrix& matrix, int64_t row, int64_t col) {
  return (matrix.row_tiles ? matrix.row_tiles[row] * matrix.grid_cols : 0) +
         (matrix.col_tiles ? matrix.col_tiles[col] : 0);
}

}  // namespace reference::gpu
