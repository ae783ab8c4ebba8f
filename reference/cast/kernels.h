// The CPU's loops for casts. device/device.h says what each computes.
#pragma once

#include <cstdint>
#include <vector>

#include "cast/format.h"

namespace reference {

// Which entry of a grid of scales each element of a row-major matrix belongs to.
struct TileMap {
  struct Run {
    int64_t begin;
    int64_t end;
    int64_t tile;
  };

  std::vector<int64_t> row_tiles;
  std::vector<int64_t> col_tiles;
  std::vector<Run> col_runs;  // of columns in the same tile
  int64_t grid_rows = 1;
  int64_t grid_cols = 1;
};

// `Real` is float or double.
template <typename Real>
void amax_kernel(const Real* values, const TileMap& map, float* amax);

template <typename Real>
void encode_kernel(const Real* values, const TileMap& map, const float* scale, const Format& format,
                   uint8_t* codes);

// A null `scale_inv` stands for 1.
template <typename Real>
void decode_kernel(const uint8_t* codes, const TileMap& map, const float* scale_inv,
                   const Format& format, Real* values);

// As amax_kernel, but of magnitudes in float64.
void tile_max_kernel(const double* magnitudes, const TileMap& map, double* largest);

}  // namespace reference
