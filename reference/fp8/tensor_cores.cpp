#include "fp8/tensor_cores.h"

#include <algorithm>

#include "base/error.h"
#include "fp8/cast.h"

namespace reference {
namespace {

constexpr int64_t kHardwareBlock = 128;
constexpr Tile kVector{1, 0};
constexpr Tile kStrip{1, kHardwareBlock};
constexpr Tile kSquare{kHardwareBlock, kHardwareBlock};

Tile oriented_tile(const Factor& factor) {
  const Tile tile = factor.operand.tiling->tile();
  return factor.is_transposed ? tile.transposed() : tile;
}

bool has_multiples_of(const Factor& factor, int64_t multiple) {
  const Tensor& data = factor.operand.data;
  return data.size(0) % multiple == 0 && data.size(1) % multiple == 0;
}

bool has_whole_blocks(const Factor& factor) {
  return has_multiples_of(factor, kHardwareBlock) && !factor.operand.tiling->straddles_ranks();
}

// The scales of the local tiles, as [outer, contraction], with the strides that cuBLAS wants.
// Always a new tensor, since it also wants them aligned.
Tensor hardware_scales(const Factor& factor) {
  const Tile tile = oriented_tile(factor);
  const Tensor local =
      factor.oriented(factor.operand.tiling->spread(factor.operand.scales.scale_inv))
          .slice(0, 0, std::nullopt, std::max<int64_t>(tile.rows, 1))
          .slice(1, 0, std::nullopt, std::max<int64_t>(tile.cols, 1));
  const int64_t outer = local.size(0);
  const int64_t inner = local.size(1);
  if (tile == kStrip) return local.new_empty({inner, outer}).t().copy_(local);
  const int64_t padded = tile == kSquare ? round_up(inner, 4) : inner;
  return local.new_zeros({outer, padded}).narrow(1, 0, inner).copy_(local);
}

Tensor hardware_codes(const Factor& factor) {
  const Operand& operand = factor.operand;
  return factor.oriented(operand.data).contiguous().view(scalar_type(*operand.cast->rule().format));
}

}  // namespace

bool fits_tensor_cores(const Factor& a, const Factor& b, const Cuda& cuda) {
  if (cuda.compute_capability() < 89 || !has_multiples_of(a, 16) || !has_multiples_of(b, 16)) {
    return false;
  }
  const Tile left = oriented_tile(a);
  const Tile right = oriented_tile(b);
  if (left == Tile{} || left == kVector) return right == left;
  return left == kStrip && (right == kStrip || right == kSquare) && cuda.has_block_scaled_gemm() &&
         has_whole_blocks(a) && has_whole_blocks(b);
}

Tensor multiply_on_tensor_cores(const Factor& a, const Factor& b, at::ScalarType result,
                                bool fast_accumulation) {
  const bool bf16_only = oriented_tile(a) == kVector;
  return at::_scaled_mm(hardware_codes(a), hardware_codes(b).t(), hardware_scales(a),
                        hardware_scales(b).t(), /*bias=*/{}, /*scale_result=*/{},
                        bf16_only ? at::kBFloat16 : result, fast_accumulation)
      .to(result);
}

}  // namespace reference
