#include <cuda_bf16.h>
#include <cuda_fp8.h>

#include <cfloat>

#include "cuda_module/indexing.h"

namespace reference::gpu {
namespace {

// The fast cast gives each thread a square patch, and each block a square of patches.
constexpr int kPatch = 8;
constexpr int kPatches = 16;
constexpr int kSquare = kPatch * kPatches;
constexpr int kThreads = kPatches * kPatches;
constexpr int kWarp = 32;

// The general cast takes a small tensor in one block, which spares a launch to clear its amax.
constexpr int kGeneralThreads = 1024;
constexpr int kGeneralElements = 4 * kGeneralThreads;

template <typename Real>
struct alignas(16) PatchRow {
  Real values[kPatch];
};

// The first value's code is the low byte. Saturating equals clamping first, also for infinity.
__device__ uint32_t encode_pair(float first, float second, float scale, Fp8Type type) {
  const float2 scaled{__fmul_rn(first, scale), __fmul_rn(second, scale)};
  return __nv_cvt_float2_to_fp8x2(scaled, __NV_SATFINITE, interpretation_of(type));
}

// With several blocks, the host has cleared it. fmaxf drops NaN, and magnitudes order as their
// bits do, so an integer maximum of the bits is the amax.
__device__ unsigned* cleared_amax(const CastLaunch& cast) {
  if (cast.amax && gridDim.x == 1) {
    const int64_t tiles = cast.matrix.grid_rows * cast.matrix.grid_cols;
    for (int64_t tile = threadIdx.x; tile < tiles; tile += blockDim.x) cast.amax[tile] = 0;
    __syncthreads();
  }
  return reinterpret_cast<unsigned*>(cast.amax);
}

// Any shape and any tiles.
template <typename Real>
__global__ void __launch_bounds__(kGeneralThreads) cast_elements(const CastLaunch cast) {
  const Matrix& matrix = cast.matrix;
  unsigned* amax = cleared_amax(cast);
  const int64_t first = int64_t{blockIdx.x} * kGeneralElements;
  const int64_t end = min(first + kGeneralElements, matrix.rows * matrix.cols);
  for (int64_t index = first + threadIdx.x; index < end; index += kGeneralThreads) {
    const int64_t row = index / matrix.cols;
    const int64_t col = index - row * matrix.cols;
    const int64_t tile = tile_of(matrix, row, col);
    const auto value = static_cast<float>(static_cast<const Real*>(cast.values)[index]);
    if (amax) {
      const unsigned lanes = __match_any_sync(__activemask(), static_cast<long long>(tile));
      const unsigned largest = __reduce_max_sync(lanes, __float_as_uint(fmaxf(0, fabsf(value))));
      if (threadIdx.x % kWarp == __ffs(lanes) - 1) atomicMax(amax + tile, largest);
    }
    if (!cast.codes) continue;
    const auto code = static_cast<uint8_t>(encode_pair(value, 0, cast.scale[tile], cast.type));
    cast.codes[index] = code;
    if (cast.transposed) cast.transposed[col * matrix.rows + row] = code;
  }
}

__device__ void reduce_over_block(float largest, unsigned* amax) {
  __shared__ unsigned of_warps[kThreads / kWarp];
  unsigned bits = __reduce_max_sync(~0U, __float_as_uint(largest));
  if (threadIdx.x % kWarp == 0) of_warps[threadIdx.x / kWarp] = bits;
  __syncthreads();
  if (threadIdx.x != 0) return;
  for (const unsigned of_warp : of_warps) bits = max(bits, of_warp);
  atomicMax(amax, bits);
}

// Byte i of the result is byte `col` of row i.
__device__ uint64_t column_of(const uint64_t (&rows)[kPatch], int col) {
  uint64_t column = 0;
#pragma unroll
  for (int i = 0; i < kPatch; ++i) column |= (rows[i] >> 8 * col & 0xFF) << 8 * i;
  return column;
}

// The patches' columns go through shared memory, so that a warp writes whole cache lines.
// The exclusive or spreads both the writes and the reads over all its banks.
__device__ void store_transposed(const CastLaunch& cast, const uint64_t (&codes)[kPatch],
                                 int64_t top, int64_t left) {
  __shared__ uint64_t columns[kSquare][kPatches];
  const int x = threadIdx.x % kPatches;
  const int y = threadIdx.x / kPatches;
#pragma unroll
  for (int i = 0; i < kPatch; ++i) columns[x * kPatch + i][x ^ y] = column_of(codes, i);
  __syncthreads();
  const int64_t row = top + x * kPatch;
  const int64_t col = left + y * kPatch;
  if (row >= cast.matrix.rows || col >= cast.matrix.cols) return;
#pragma unroll
  for (int i = 0; i < kPatch; ++i) {
    *reinterpret_cast<uint64_t*>(cast.transposed + (col + i) * cast.matrix.rows + row) =
        columns[y * kPatch + i][x ^ y];
  }
}

// One scale, and a matrix of whole patches.
template <typename Real, Fp8Type kType>
__global__ void __launch_bounds__(kThreads) cast_patches(const CastLaunch cast, unsigned across) {
  const int64_t cols = cast.matrix.cols;
  const int64_t top = int64_t{blockIdx.x / across} * kSquare;
  const int64_t left = int64_t{blockIdx.x % across} * kSquare;
  const int64_t row = top + threadIdx.x / kPatches * kPatch;
  const int64_t col = left + threadIdx.x % kPatches * kPatch;
  unsigned* amax = cleared_amax(cast);
  uint64_t codes[kPatch] = {};
  float largest = 0;
  if (row < cast.matrix.rows && col < cols) {
    const Real* values = static_cast<const Real*>(cast.values) + row * cols + col;
    const float scale = cast.codes ? *cast.scale : 1;
    PatchRow<Real> patch[kPatch];  // all loads are in flight before the first store
#pragma unroll
    for (int i = 0; i < kPatch; ++i) {
      patch[i] = *reinterpret_cast<const PatchRow<Real>*>(values + i * cols);
    }
#pragma unroll
    for (int i = 0; i < kPatch; ++i) {
#pragma unroll
      for (int j = 0; j < kPatch; j += 2) {
        const auto first = static_cast<float>(patch[i].values[j]);
        const auto second = static_cast<float>(patch[i].values[j + 1]);
        largest = fmaxf(largest, fmaxf(fabsf(first), fabsf(second)));
        codes[i] |= uint64_t{encode_pair(first, second, scale, kType)} << 8 * j;
      }
      if (cast.codes) *reinterpret_cast<uint64_t*>(cast.codes + (row + i) * cols + col) = codes[i];
    }
  }
  if (cast.transposed) store_transposed(cast, codes, top, left);
  if (amax) reduce_over_block(largest, amax);
}

__global__ void divide_limit(const RatioLaunch ratio) {
  const int64_t index = int64_t{blockIdx.x} * kThreads + threadIdx.x;
  if (index >= ratio.count) return;
  const float amax = ratio.amax[index];
  const float scale = __fdiv_rn(ratio.limit, amax);
  ratio.scale[index] = amax == 0 || isinf(amax) ? 1 : scale > FLT_MAX ? FLT_MAX : scale;
}

bool has_whole_patches(const CastLaunch& cast) {
  const Matrix& matrix = cast.matrix;
  return matrix.grid_rows * matrix.grid_cols == 1 && matrix.rows % kPatch == 0 &&
         matrix.cols % kPatch == 0 &&
         reinterpret_cast<uintptr_t>(cast.values) % alignof(PatchRow<float>) == 0;
}

template <typename Real>
void launch_cast(const CastLaunch& cast, cudaStream_t stream) {
  const Matrix& matrix = cast.matrix;
  const bool by_patches = has_whole_patches(cast);
  const unsigned across = blocks_for(matrix.cols, kSquare);
  const unsigned blocks = by_patches ? across * blocks_for(matrix.rows, kSquare)
                                     : blocks_for(matrix.rows * matrix.cols, kGeneralElements);
  if (cast.amax && blocks != 1) {
    cudaMemsetAsync(cast.amax, 0, matrix.grid_rows * matrix.grid_cols * sizeof(float), stream);
  }
  if (blocks == 0) return;
  if (!by_patches) {
    cast_elements<Real><<<blocks, kGeneralThreads, 0, stream>>>(cast);
    return;
  }
  switch (cast.type) {
    case Fp8Type::kE4M3:
      cast_patches<Real, Fp8Type::kE4M3><<<blocks, kThreads, 0, stream>>>(cast, across);
      break;
    case Fp8Type::kE5M2:
      cast_patches<Real, Fp8Type::kE5M2><<<blocks, kThreads, 0, stream>>>(cast, across);
      break;
  }
}

}  // namespace

void launch(const CastLaunch& cast, cudaStream_t stream) {
  switch (cast.element) {
    case Element::kBFloat16:
      return launch_cast<__nv_bfloat16>(cast, stream);
    case Element::kFloat:
      return launch_cast<float>(cast, stream);
    case Element::kDouble:
      return launch_cast<double>(cast, stream);
  }
}

void launch(const RatioLaunch& ratio, cudaStream_t stream) {
  const unsigned blocks = blocks_for(ratio.count, kThreads);
  if (blocks > 0) divide_limit<<<blocks, kThreads, 0, stream>>>(ratio);
}

}  // namespace reference::gpu
