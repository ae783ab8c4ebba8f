// Plain loops in place of ATen's operators, whose dispatch takes longer than the work on a small
// tensor.
#include <bit>

#include "device/device.h"

namespace reference {
namespace {

template <typename Kernel>
void with_real_data(const Tensor& matrix, const Kernel& kernel) {
  if (matrix.scalar_type() == at::kDouble) {
    kernel(matrix.data_ptr<double>());
  } else {
    kernel(dense::as(matrix, at::kFloat).data_ptr<float>());
  }
}

class Cpu final : public Device {
 public:
  Cpu() : Device(at::kCPU) {}

  Tensor amax_of(const Tensor& values, const Tiling& tiling) const override {
    const TileMap& map = tiling.map();
    Tensor amax = dense::zeros({map.grid_rows, map.grid_cols}, at::kFloat, at::kCPU);
    with_real_data(checked_matrix(values, map),
                   [&](const auto* data) { amax_kernel(data, map, amax.data_ptr<float>()); });
    return amax;
  }

  Tensor tile_max(const Tensor& magnitudes, const Tiling& tiling) const override {
    if (magnitudes.scalar_type() != at::kDouble) return tiling.tile_max(magnitudes);
    const TileMap& map = tiling.map();
    Tensor grid = dense::zeros({map.grid_rows, map.grid_cols}, at::kDouble, at::kCPU);
    tile_max_kernel(checked_matrix(magnitudes, map).const_data_ptr<double>(), map,
                    grid.data_ptr<double>());
    return grid;
  }

  Encoded encode(const Tensor& values, const Tiling& tiling, const Tensor& scale,
                 const Format& format, CastExtras extras) const override {
    const TileMap& map = tiling.map();
    const Tensor codes = dense::empty(values.sizes(), at::kByte, at::kCPU);
    with_real_data(checked_matrix(values, map), [&](const auto* data) {
      encode_kernel(data, map, checked_grid(scale, map), format, codes.data_ptr<uint8_t>());
    });
    return with_extras(codes, values, tiling, extras);
  }

  Tensor decode(const Quantized& matrix, at::ScalarType type) const override {
    const TileMap& map = matrix.tiling.map();
    const Tensor codes = checked_matrix(matrix.codes, map);
    const float* grid = matrix.scale_inv.defined() ? checked_grid(matrix.scale_inv, map) : nullptr;
    Tensor values = dense::empty(codes.sizes(), type, at::kCPU);
    with_real_data(values, [&](auto* data) {
      decode_kernel(codes.const_data_ptr<uint8_t>(), map, grid, matrix.format, data);
    });
    return values;
  }

  Tensor ratio_scale(float limit, const Tensor& amax) const override {
    return dense::map<float>(amax, [&](float value) {
      const bool is_usable = value != 0 && !std::isinf(value);
      return is_usable ? std::min(limit / value, std::numeric_limits<float>::max()) : 1;
    });
  }

  Tensor floored_ratio_scale(float limit, const Tensor& amax) const override {
    return dense::map<float>(amax, [&](double value) {
      return static_cast<float>(limit / std::max(value, kLeastAmax));
    });
  }

  Tensor e8m0_scale(float limit, const Tensor& amax) const override {
    return dense::map<float>(amax, [&](float value) {
      const auto bits = std::bit_cast<int32_t>(value * (1.0F / limit));
      const int32_t exponent =
          bits <= kSmallestE8m0 ? 0 : (bits + (kExponentUnit - 1)) & -kExponentUnit;
      return std::bit_cast<float>(std::max(254 * kExponentUnit - exponent, kSmallestE8m0));
    });
  }

  Tensor power_of_two_below(const Tensor& scale) const override {
    return dense::map<float>(scale, [](float value) {
      return std::bit_cast<float>(std::bit_cast<int32_t>(value) & kExponentBits);
    });
  }

  Tensor inverse_scale(const Tensor& scale) const override {
    return dense::map<float>(scale, [](float value) { return 1 / value; });
  }

  // Few CPUs have the instructions.
  bool has_bf16_products() const override { return false; }

 protected:
  void apply_scales(const Tensor& product, at::TensorList scales) const override {
    double factor = 1;  // exact, for two floats
    for (const Tensor& scale : scales) factor *= *scale.const_data_ptr<float>();
    if (factor != 1) dense::scale(product, factor);
  }
};

}  // namespace

std::unique_ptr<Device> make_cpu() {
  return std::make_unique<Cpu>();
}

}  // namespace reference
