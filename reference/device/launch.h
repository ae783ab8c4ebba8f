// The arguments of cuda_module/'s kernels, whose casts give the bits of device/device.h's.
// nvcc reads this header, so it must stay free of LibTorch.
#pragma once

#include <cstdint>

#include "cast/format.h"

struct CUstream_st;

namespace reference::gpu {

enum class Element : uint8_t { kBFloat16, kFloat, kDouble };

// A row-major matrix, and the entry of a grid of scales that each of its elements belongs to.
// All pointers here and below are the device's.
struct Matrix {
  int64_t rows = 0;
  int64_t cols = 0;
  const int64_t* row_tiles = nullptr;  // null: all are 0
  const int64_t* col_tiles = nullptr;
  int64_t grid_rows = 1;
  int64_t grid_cols = 1;
};

// One pass over the values, which fills whichever outputs are not null.
struct CastLaunch {
  Matrix matrix;
  Element element = Element::kFloat;
  const void* values = nullptr;
  const float* scale = nullptr;  // a grid; needed for `codes`
  Fp8Type type{};                // of the codes
  float* amax = nullptr;         // a grid, which need not be cleared
  uint8_t* codes = nullptr;
  uint8_t* transposed = nullptr;  // [cols, rows]; needs `codes`
};

struct Codes {
  Matrix matrix;
  const uint8_t* data = nullptr;
  const float* scale_inv = nullptr;  // a grid; null stands for 1
  Fp8Type type{};
};

struct DecodeLaunch {
  Codes codes;
  Element element = Element::kFloat;
  void* values = nullptr;
};

// a b' in float64, straight from the codes.
struct ProductLaunch {
  struct Factor {
    Codes codes;
    bool is_transposed = false;
    const float* postponed = nullptr;  // one scale, which is applied to the sums
  };

  Factor a;
  Factor b;
  int64_t rows = 0;
  int64_t cols = 0;
  int64_t contraction = 0;
  double* values = nullptr;
};

// See Device::ratio_scale().
struct RatioLaunch {
  float limit = 0;
  int64_t count = 0;
  const float* amax = nullptr;
  float* scale = nullptr;
};

// An error is left for cudaGetLastError().
void launch(const CastLaunch& cast, CUstream_st* stream);
void launch(const DecodeLaunch& decode, CUstream_st* stream);
void launch(const ProductLaunch& product, CUstream_st* stream);
void launch(const RatioLaunch& ratio, CUstream_st* stream);

}  // namespace reference::gpu
