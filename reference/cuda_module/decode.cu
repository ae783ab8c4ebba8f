#include <cuda_fp8.h>

#include "cuda_module/indexing.h"

namespace reference::gpu {
namespace {

constexpr int kDecodeThreads = 256;

// A block of the product has a thread for each element, and takes this much of the sum at a time.
constexpr int kSide = 16;
constexpr int kDepth = 64;

template <typename Real>
__device__ Real value_at(const Codes& codes, int64_t row, int64_t col) {
  const Real value = __half2float(__nv_cvt_fp8_to_halfraw(codes.data[row * codes.matrix.cols + col],
                                                          interpretation_of(codes.type)));
  return codes.scale_inv ? value * codes.scale_inv[tile_of(codes.matrix, row, col)] : value;
}

template <typename Real>
__global__ void decode_elements(const DecodeLaunch decode) {
  const Matrix& matrix = decode.codes.matrix;
  const int64_t index = int64_t{blockIdx.x} * kDecodeThreads + threadIdx.x;
  if (index >= matrix.rows * matrix.cols) return;
  static_cast<Real*>(decode.values)[index] =
      value_at<Real>(decode.codes, index / matrix.cols, index % matrix.cols);
}

// Zero outside the matrix.
__device__ double value_at(const ProductLaunch::Factor& factor, int64_t outer, int64_t inner) {
  const int64_t row = factor.is_transposed ? inner : outer;
  const int64_t col = factor.is_transposed ? outer : inner;
  const Matrix& matrix = factor.codes.matrix;
  return row < matrix.rows && col < matrix.cols ? value_at<double>(factor.codes, row, col) : 0;
}

__global__ void multiply_codes(const ProductLaunch product, unsigned across) {
  __shared__ double a[kSide][kDepth + 1];  // the padding puts rows in different banks
  __shared__ double b[kSide][kDepth + 1];
  const int x = threadIdx.x;
  const int y = threadIdx.y;
  const int64_t top = int64_t{blockIdx.x / across} * kSide;
  const int64_t left = int64_t{blockIdx.x % across} * kSide;
  double scale = product.a.postponed ? *product.a.postponed : 1;
  if (product.b.postponed) scale *= *product.b.postponed;
  double sum = 0;
  for (int64_t first = 0; first < product.contraction; first += kDepth) {
#pragma unroll
    for (int k = 0; k < kDepth; k += kSide) {
      a[y][k + x] = value_at(product.a, top + y, first + k + x);
      b[y][k + x] = value_at(product.b, left + y, first + k + x);
    }
    __syncthreads();
#pragma unroll
    for (int k = 0; k < kDepth; ++k) sum = fma(a[y][k], b[x][k], sum);
    __syncthreads();
  }
  if (top + y < product.rows && left + x < product.cols) {
    product.values[(top + y) * product.cols + left + x] = sum * scale;
  }
}

}  // namespace

void launch(const DecodeLaunch& decode, cudaStream_t stream) {
  const Matrix& matrix = decode.codes.matrix;
  const unsigned blocks = blocks_for(matrix.rows * matrix.cols, kDecodeThreads);
  const auto kernel =
      decode.element == Element::kDouble ? decode_elements<double> : decode_elements<float>;
  if (blocks > 0) kernel<<<blocks, kDecodeThreads, 0, stream>>>(decode);
}

void launch(const ProductLaunch& product, cudaStream_t stream) {
  const unsigned across = blocks_for(product.cols, kSide);
  const unsigned blocks = across * blocks_for(product.rows, kSide);
  if (blocks > 0) multiply_codes<<<blocks, dim3(kSide, kSide), 0, stream>>>(product, across);
}

}  // namespace reference::gpu
