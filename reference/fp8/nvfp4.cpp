#include "fp8/nvfp4.h"

#include <bit>
#include <limits>

namespace reference {
namespace {

// TransformerEngine's "random" signs are constants.
constexpr std::array<double, kNvfp4Block> kSigns{1,  1,  1,  -1, 1,  -1, -1, -1,
                                                 -1, -1, -1, 1,  -1, 1,  -1, -1};

// Sylvester's matrix over 4, with a sign for each column.
Tensor mixing_matrix(const Numerics& numerics) {
  std::vector<double> entries;
  for (unsigned row = 0; row < kNvfp4Block; ++row) {
    for (unsigned col = 0; col < kNvfp4Block; ++col)
      entries.push_back(kSigns[col] * (std::popcount(row & col) % 2 == 0 ? 0.25 : -0.25));
  }
  return numerics.upload(entries).view({kNvfp4Block, kNvfp4Block});
}

}  // namespace

Scales two_level_scales(const Device& device, const Tensor& amax) {
  const Tensor largest =
      amax.numel() > 0 ? amax.amax({0, 1}, /*keepdim=*/true) : amax.new_zeros({1, 1});
  const Tensor tensor_scale = device.ratio_scale(kE2M1.max * kE4M3.max, largest);
  const Tensor tiles = (amax * (tensor_scale * (1 / kE2M1.max)))
                           .clamp_max_(kE4M3.max)
                           .to(scalar_type(kE4M3))
                           .to(at::kFloat);
  const Tensor scale = device.inverse_scale(tiles * device.inverse_scale(tensor_scale));
  return {scale.clamp_max_(std::numeric_limits<float>::max()), tiles, tensor_scale};
}

// Sums of bf16 values are exact in float64, so every device gives the same bits.
Tensor hadamard_transform(const Tensor& values, const Numerics& numerics) {
  const int64_t rows = round_up(values.size(0), kNvfp4Block);
  const int64_t cols = values.size(1);
  const Tensor padded = values.new_zeros({rows, cols}, at::kDouble);
  padded.narrow(0, 0, values.size(0)).copy_(values);
  const Tensor mixed =
      at::matmul(mixing_matrix(numerics), padded.view({rows / kNvfp4Block, kNvfp4Block, cols}));
  return mixed.reshape({rows, cols}).to(numerics.wide).to(numerics.model);
}

Tensor rounding_draws(const Random& random, const Placement& placement, const Numerics& numerics) {
  const Tensor draws = at::empty({placement.rows.local(), placement.cols.local()}, at::kFloat);
  auto* next = draws.data_ptr<float>();
  const std::vector<int64_t> cols = placement.cols.indices();
  for (const int64_t row : placement.rows.indices()) {
    // Odd multiples of 2^-24, so that noise beside a code never moves it.
    for (const int64_t col : cols) {
      const uint64_t bits = random.bits(row * placement.cols.global + col);
      *next++ = static_cast<float>((bits >> 40) | 1) * 0x1p-24F;
    }
  }
  return numerics.upload(draws);
}

}  // namespace reference
