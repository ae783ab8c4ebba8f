#include "device/tensor_cores.h"

#include <algorithm>

namespace reference {
namespace {

constexpr int64_t kHardwareMultiple = 16;
constexpr int64_t kHardwareBlock = 128;
constexpr Tile kVector{1, 0};
constexpr Tile kStrip{1, kHardwareBlock};
constexpr Tile kSquare{kHardwareBlock, kHardwareBlock};

Tile oriented_tile(const Factor& factor) {
  const Tile tile = factor.tiling.tile();
  return factor.is_transposed ? tile.transposed() : tile;
}

bool has_multiples_of(const Factor& factor, int64_t multiple) {
  const Tensor& data = factor.codes;
  return (factor.pads_rows ? data.size(0) > 0 : data.size(0) % multiple == 0) &&
         data.size(1) % multiple == 0;
}

bool has_whole_blocks(const Factor& factor) {
  return has_multiples_of(factor, kHardwareBlock) && !factor.tiling.straddles_ranks();
}

// A new row-major matrix, with zeros below and on the right. New, since cuBLAS wants it aligned.
Tensor widened(const Tensor& matrix, int64_t rows, int64_t cols) {
  Tensor wide = matrix.new_zeros({rows, cols});
  wide.narrow(0, 0, matrix.size(0)).narrow(1, 0, matrix.size(1)).copy_(matrix);
  return wide;
}

// The scales of the local tiles, as [outer, contraction], with the strides that cuBLAS wants.
Tensor hardware_scales(const Factor& factor, int64_t outer, int64_t contraction) {
  const Tile tile = oriented_tile(factor);
  const Tensor local = factor.oriented(factor.tiling.spread(factor.scale_inv))
                           .slice(0, 0, std::nullopt, std::max<int64_t>(tile.rows, 1))
                           .slice(1, 0, std::nullopt, std::max<int64_t>(tile.cols, 1));
  if (tile == Tile{}) return local.new_empty(local.sizes()).copy_(local);
  const Tensor scales =
      widened(local, outer / tile.rows, tile.cols == 0 ? 1 : contraction / tile.cols);
  return tile == kStrip ? scales.t().contiguous().t() : scales;
}

Tensor hardware_codes(const Factor& factor, int64_t outer, int64_t contraction) {
  const bool is_ready = factor.is_transposed && factor.transposed.defined();
  const Tensor codes = is_ready ? factor.transposed : factor.oriented(factor.codes);
  const bool fits = codes.size(0) == outer && codes.size(1) == contraction;
  return (fits ? codes.contiguous() : widened(codes, outer, contraction))
      .view(scalar_type(factor.format));
}

}  // namespace

bool fits_tensor_cores(const Factor& a, const Factor& b, const Cuda& cuda) {
  if (!has_multiples_of(a, kHardwareMultiple) || !has_multiples_of(b, kHardwareMultiple))
    return false;
  const Tile left = oriented_tile(a);
  const Tile right = oriented_tile(b);
  if (left == Tile{} || left == kVector) return right == left;
  return left == kStrip && (right == kStrip || right == kSquare) && cuda.has_block_scaled_gemm() &&
         has_whole_blocks(a) && has_whole_blocks(b);
}

Tensor scaled_product(const Factor& a, const Factor& b, at::ScalarType result,
                      bool fast_accumulation) {
  const bool bf16_only = oriented_tile(a) == kVector;
  const int64_t multiple = oriented_tile(a) == kStrip ? kHardwareBlock : kHardwareMultiple;
  const int64_t rows = round_up(a.outer(), multiple);
  // cuBLAS reads square tiles' scales in rows of a multiple of four, and torch 2.11 takes only
  // dense rows. Zeros along the contraction satisfy both.
  const int64_t contraction =
      round_up(a.contraction(), oriented_tile(b) == kSquare ? 4 * kHardwareBlock : multiple);
  return at::_scaled_mm(
             hardware_codes(a, rows, contraction), hardware_codes(b, b.outer(), contraction).t(),
             hardware_scales(a, rows, contraction), hardware_scales(b, b.outer(), contraction).t(),
             /*bias=*/{}, /*scale_result=*/{}, bf16_only ? at::kBFloat16 : result,
             fast_accumulation)
      .narrow(0, 0, a.outer())
      .to(result);
}

}  // namespace reference
