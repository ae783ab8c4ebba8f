#include "cast/kernels.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/kernels.h"

namespace reference {
namespace {

constexpr int32_t kMagnitude = 0x7FFFFFFF;
constexpr int32_t kInfinity = 0x7F800000;

// Calls visit(first element, count, tile) for each run of elements in one tile.
template <typename Visitor>
void for_each_run(const TileMap& map, const Visitor& visit) {
  const int64_t cols = std::ssize(map.col_tiles);
  if (map.grid_rows * map.grid_cols == 1) return visit(0, std::ssize(map.row_tiles) * cols, 0);
  for (int64_t row = 0; row < std::ssize(map.row_tiles); ++row) {
    for (const TileMap::Run& run : map.col_runs) {
      visit(row * cols + run.begin, run.end - run.begin,
            map.row_tiles[row] * map.grid_cols + run.tile);
    }
  }
}

// Rounds to nearest, ties to even, and saturates. NaN gets the largest code, which is NaN.
// It has no branches, so that loops vectorize.
class Encoder {
 public:
  explicit Encoder(const Format& format)
      : dropped_bits_(23 - format.mantissa_bits),
        max_bits_(std::bit_cast<int32_t>(format.max)),
        min_normal_bits_((128 - format.bias) << 23),
        rebias_((1 << (dropped_bits_ - 1)) - 1 - ((127 - format.bias) << 23)),
        anchor_bits_((128 - format.bias + dropped_bits_) << 23),
        sign_bit_(format.sign_bit) {}

  uint8_t operator()(float value) const {
    const auto bits = std::bit_cast<int32_t>(value);
    const int32_t magnitude = bits & kMagnitude;
    const int32_t held = magnitude < max_bits_ ? magnitude : max_bits_;
    const int32_t normal = (held + ((held >> dropped_bits_) & 1) + rebias_) >> dropped_bits_;
    // The anchor's last place is the smallest subnormal, so the addition does the rounding.
    const int32_t subnormal =
        std::bit_cast<int32_t>(std::bit_cast<float>(held) + std::bit_cast<float>(anchor_bits_)) -
        anchor_bits_;
    const int32_t code = held < min_normal_bits_ ? subnormal : normal;
    const int32_t unsigned_code = magnitude > kInfinity ? sign_bit_ - 1 : code;
    return static_cast<uint8_t>(unsigned_code | ((bits >> 31) & sign_bit_));
  }

 private:
  int32_t dropped_bits_;
  int32_t max_bits_;
  int32_t min_normal_bits_;
  int32_t rebias_;
  int32_t anchor_bits_;
  int32_t sign_bit_;
};

}  // namespace

template <typename Real>
FP8CHECK_VECTORIZED void amax_kernel(const Real* values, const TileMap& map, float* amax) {
  for_each_run(map, [=](int64_t first, int64_t count, int64_t tile) {
    auto largest = std::bit_cast<int32_t>(amax[tile]);  // magnitudes order as their bits do
    for (int64_t i = first; i < first + count; ++i) {
      const int32_t magnitude = std::bit_cast<int32_t>(static_cast<float>(values[i])) & kMagnitude;
      largest = std::max(largest, magnitude > kInfinity ? 0 : magnitude);
    }
    amax[tile] = std::bit_cast<float>(largest);
  });
}

template <typename Real>
FP8CHECK_VECTORIZED void encode_kernel(const Real* values, const TileMap& map, const float* scale,
                                       const Format& format, uint8_t* codes) {
  for_each_run(map, [&](int64_t first, int64_t count, int64_t tile) {
    const Encoder encode(format);
    const float factor = scale[tile];
    const Real* __restrict from = values + first;
    uint8_t* __restrict to = codes + first;
    for (int64_t i = 0; i < count; ++i) to[i] = encode(static_cast<float>(from[i]) * factor);
  });
}

template <typename Real>
FP8CHECK_VECTORIZED void decode_kernel(const uint8_t* codes, const TileMap& map,
                                       const float* scale_inv, const Format& format, Real* values) {
  const float* table = format.values.data();
  for_each_run(map, [=](int64_t first, int64_t count, int64_t tile) {
    const Real factor = scale_inv ? scale_inv[tile] : 1;
    for (int64_t i = first; i < first + count; ++i) values[i] = table[codes[i]] * factor;
  });
}

void tile_max_kernel(const double* magnitudes, const TileMap& map, double* largest) {
  for_each_run(map, [=](int64_t first, int64_t count, int64_t tile) {
    const double own = dense::fold_kernel(dense::Arithmetic::kMax, magnitudes + first, count);
    if (!(own <= largest[tile]) && !std::isnan(largest[tile])) largest[tile] = own;
  });
}

template void amax_kernel(const float*, const TileMap&, float*);
template void amax_kernel(const double*, const TileMap&, float*);
template void encode_kernel(const float*, const TileMap&, const float*, const Format&, uint8_t*);
template void encode_kernel(const double*, const TileMap&, const float*, const Format&, uint8_t*);
template void decode_kernel(const uint8_t*, const TileMap&, const float*, const Format&, float*);
template void decode_kernel(const uint8_t*, const TileMap&, const float*, const Format&, double*);

}  // namespace reference
