#include "fp8/cast.h"

#include <limits>

#include "base/error.h"

namespace reference {
namespace {

// The loops index raw memory by the map, so the shapes must be the map's.
Tensor checked_matrix(const Tensor& matrix, const TileMap& map) {
  if (matrix.sizes() != at::IntArrayRef{std::ssize(map.row_tiles), std::ssize(map.col_tiles)}) {
    fail("a tensor of shape ", matrix.sizes(), " was given to an FP8 cast made for [",
         map.row_tiles.size(), ", ", map.col_tiles.size(), "]");
  }
  return matrix.contiguous();
}

const float* checked_grid(const Tensor& grid, const TileMap& map) {
  if (grid.numel() != map.grid_rows * map.grid_cols || !grid.is_contiguous()) {
    fail("scales of shape ", grid.sizes(), " do not fit a grid of [", map.grid_rows, ", ",
         map.grid_cols, "]");
  }
  return grid.const_data_ptr<float>();
}

template <typename Kernel>
void with_real_data(const Tensor& matrix, const Kernel& kernel) {
  if (matrix.scalar_type() == at::kDouble) {
    kernel(matrix.data_ptr<double>());
  } else {
    kernel(matrix.to(at::kFloat).data_ptr<float>());
  }
}

}  // namespace

at::ScalarType scalar_type(const Format& format) {
  return &format == &kE4M3 ? at::kFloat8_e4m3fn : at::kFloat8_e5m2;
}

Tensor amax_of(const Tensor& values, const Tiling& tiling) {
  if (!values.is_cpu()) return plain::amax_of(values, tiling);
  const TileMap& map = tiling.map();
  Tensor amax = at::zeros({map.grid_rows, map.grid_cols}, at::kFloat);
  with_real_data(checked_matrix(values, map),
                 [&](const auto* data) { amax_kernel(data, map, amax.data_ptr<float>()); });
  return amax;
}

Tensor encode(const Tensor& values, const Tiling& tiling, const Tensor& scale,
              const Format& format) {
  if (!values.is_cpu()) return plain::encode(values, tiling, scale, format);
  const TileMap& map = tiling.map();
  Tensor codes = at::empty(values.sizes(), at::kByte);
  with_real_data(checked_matrix(values, map), [&](const auto* data) {
    encode_kernel(data, map, checked_grid(scale, map), format, codes.data_ptr<uint8_t>());
  });
  return codes;
}

Tensor decode(const Tensor& codes, const Tiling& tiling, const Tensor& scale_inv,
              const Format& format, at::ScalarType type) {
  if (!codes.is_cpu()) return plain::decode(codes, tiling, scale_inv, format, type);
  const TileMap& map = tiling.map();
  const float* factors = scale_inv.defined() ? checked_grid(scale_inv, map) : nullptr;
  Tensor values = at::empty(codes.sizes(), type);
  with_real_data(values, [&](auto* data) {
    decode_kernel(checked_matrix(codes, map).const_data_ptr<uint8_t>(), map, factors, format, data);
  });
  return values;
}

Tensor plain::amax_of(const Tensor& values, const Tiling& tiling) {
  const Tensor magnitudes = values.abs().nan_to_num_(0, std::numeric_limits<double>::infinity());
  return tiling.tile_max(magnitudes.to(at::kFloat));
}

Tensor plain::encode(const Tensor& values, const Tiling& tiling, const Tensor& scale,
                     const Format& format) {
  const Tensor scaled = values.to(at::kFloat) * tiling.spread(scale);
  return scaled.clamp_(-format.max, format.max).to(scalar_type(format)).view(at::kByte);
}

Tensor plain::decode(const Tensor& codes, const Tiling& tiling, const Tensor& scale_inv,
                     const Format& format, at::ScalarType type) {
  const Tensor values = codes.view(scalar_type(format)).to(type);
  return scale_inv.defined() ? values.mul_(tiling.spread(scale_inv)) : values;
}

}  // namespace reference
