#include "fp8/cast.h"

#include <limits>

#include "fp8/gpu.h"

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

}  // namespace

at::ScalarType scalar_type(const Format& format) {
  return &format == &kE4M3 ? at::kFloat8_e4m3fn : at::kFloat8_e5m2;
}

Tensor amax_of(const Tensor& values, const Tiling& tiling) {
  if (gpu::has_kernels(values)) {
    return gpu::cast(checked_matrix(values, tiling.map()), tiling, {}, kE4M3, {.amax = true}).amax;
  }
  if (!values.is_cpu()) return plain::amax_of(values, tiling);
  const TileMap& map = tiling.map();
  Tensor amax = dense::zeros({map.grid_rows, map.grid_cols}, at::kFloat, at::kCPU);
  with_real_data(checked_matrix(values, map),
                 [&](const auto* data) { amax_kernel(data, map, amax.data_ptr<float>()); });
  return amax;
}

Tensor encode(const Tensor& values, const Tiling& tiling, const Tensor& scale,
              const Format& format) {
  if (gpu::has_kernels(values)) return fused_cast(values, tiling, scale, format, {}).codes;
  if (!values.is_cpu()) return plain::encode(values, tiling, scale, format);
  const TileMap& map = tiling.map();
  Tensor codes = dense::empty(values.sizes(), at::kByte, at::kCPU);
  with_real_data(checked_matrix(values, map), [&](const auto* data) {
    encode_kernel(data, map, checked_grid(scale, map), format, codes.data_ptr<uint8_t>());
  });
  return codes;
}

Encoded fused_cast(const Tensor& values, const Tiling& tiling, const Tensor& scale,
                   const Format& format, CastExtras extras) {
  if (gpu::has_kernels(values)) {
    checked_grid(scale, tiling.map());
    return gpu::cast(checked_matrix(values, tiling.map()), tiling, scale, format, extras);
  }
  const Tensor codes = encode(values, tiling, scale, format);
  return {codes, extras.amax ? amax_of(values, tiling) : Tensor(),
          extras.transposed ? codes.t().contiguous() : Tensor()};
}

Tensor decode(const Tensor& codes, const Tiling& tiling, const Tensor& scale_inv,
              const Format& format, at::ScalarType type) {
  const TileMap& map = tiling.map();
  if (gpu::has_kernels(codes)) {
    return gpu::decode(checked_matrix(codes, map), tiling, scale_inv, format, type);
  }
  if (!codes.is_cpu()) return plain::decode(codes, tiling, scale_inv, format, type);
  const float* factors = scale_inv.defined() ? checked_grid(scale_inv, map) : nullptr;
  Tensor values = dense::empty(codes.sizes(), type, at::kCPU);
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
