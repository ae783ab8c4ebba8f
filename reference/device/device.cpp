#include "device/device.h"

#include <limits>

#include "base/error.h"

namespace reference {
namespace {

// By code.
Tensor value_table(const Format& format, at::Device where) {
  return at::tensor(at::ArrayRef<float>(format.values)).to(where, /*non_blocking=*/true);
}

Tensor scaled_values(const Tensor& values, const Tiling& tiling, const Tensor& scale) {
  return checked_matrix(values, tiling.map()).to(at::kFloat) * tiling.spread(scale);
}

// For any format. With no `draws` it rounds to nearest even. Neighbouring codes are a power of two
// apart, so the share of the way between them is exact.
Tensor encode_by_table(const Tensor& scaled, const Format& format, const Tensor& draws) {
  const Tensor table = value_table(format, scaled.device());
  const Tensor size = scaled.abs().nan_to_num_(0).clamp_max_(format.max);
  const Tensor below = at::bucketize(size, table.slice(0, 1, format.max_code), /*out_int32=*/false,
                                     /*right=*/true);
  const Tensor low = table.take(below);
  const Tensor share = (size - low).div_(table.take(below + 1).sub_(low));
  const Tensor goes_up = draws.defined()
                             ? share > draws
                             : share.gt(0.5).logical_or_(share.eq(0.5).logical_and_(below % 2));
  return (below + goes_up)
      .masked_fill_(scaled.isnan(), format.magnitude_mask())
      .add_(scaled.signbit() * format.sign_bit)
      .to(at::kByte);
}

}  // namespace

Fp8Type fp8_type_of(const Format& format) {
  if (!format.fp8_type) fail("the format ", format.name, " has no ATen type and no GPU kernel");
  return *format.fp8_type;
}

at::ScalarType scalar_type(const Format& format) {
  switch (fp8_type_of(format)) {
    case Fp8Type::kE4M3:
      return at::kFloat8_e4m3fn;
    case Fp8Type::kE5M2:
      return at::kFloat8_e5m2;
  }
  fail("the format ", format.name, " has no ATen type");
}

Tensor Device::amax_of(const Tensor& values, const Tiling& tiling) const {
  const Tensor magnitudes = checked_matrix(values, tiling.map()).abs();
  magnitudes.nan_to_num_(0, std::numeric_limits<double>::infinity());
  return tiling.tile_max(magnitudes.to(at::kFloat));
}

Tensor Device::tile_max(const Tensor& magnitudes, const Tiling& tiling) const {
  return tiling.tile_max(magnitudes);
}

Encoded Device::encode(const Tensor& values, const Tiling& tiling, const Tensor& scale,
                       const Format& format, CastExtras extras) const {
  const Tensor scaled = scaled_values(values, tiling, scale);
  if (!format.fp8_type)
    return with_extras(encode_by_table(scaled, format, {}), values, tiling, extras);
  const Tensor codes = scaled.clamp_(-format.max, format.max).to(scalar_type(format));
  return with_extras(codes.view(at::kByte), values, tiling, extras);
}

Tensor Device::encode_stochastically(const Tensor& values, const Tiling& tiling,
                                     const Tensor& scale, const Format& format,
                                     const Tensor& draws) const {
  return encode_by_table(scaled_values(values, tiling, scale), format, draws);
}

Encoded Device::with_extras(const Tensor& codes, const Tensor& values, const Tiling& tiling,
                            CastExtras extras) const {
  return {codes, extras.amax ? amax_of(values, tiling) : Tensor(),
          extras.transposed ? codes.t().contiguous() : Tensor()};
}

Tensor Device::decode(const Quantized& matrix, at::ScalarType type) const {
  const Format& format = matrix.format;
  const Tensor values = format.fp8_type
                            ? matrix.codes.view(scalar_type(format)).to(type)
                            : value_table(format, where_).to(type).take(matrix.codes.to(at::kLong));
  return matrix.scale_inv.defined() ? values.mul_(matrix.tiling.spread(matrix.scale_inv)) : values;
}

Tensor Device::ratio_scale(float limit, const Tensor& amax) const {
  // A scalar over a tensor would be computed as a product with the reciprocal.
  const Tensor scale = at::full_like(amax, limit).div_(amax);
  const Tensor unusable = at::eq(amax + amax, amax);  // zero or infinite
  return scale.clamp_max_(std::numeric_limits<float>::max()).masked_fill_(unusable, 1);
}

Tensor Device::floored_ratio_scale(float limit, const Tensor& amax) const {
  const Tensor floored = amax.to(at::kDouble).clamp_min_(kLeastAmax);
  return at::full_like(floored, limit).div_(floored).to(at::kFloat);
}

Tensor Device::e8m0_scale(float limit, const Tensor& amax) const {
  const Tensor bits = (amax * (1.0F / limit)).view(at::kInt);
  const Tensor exponent = (bits + (kExponentUnit - 1)).bitwise_and_(-kExponentUnit);
  exponent.masked_fill_(bits <= kSmallestE8m0, 0);
  return at::rsub(exponent, 254 * kExponentUnit).clamp_min_(kSmallestE8m0).view(at::kFloat);
}

Tensor Device::power_of_two_below(const Tensor& scale) const {
  return scale.view(at::kInt).bitwise_and(kExponentBits).view(at::kFloat);
}

Tensor Device::inverse_scale(const Tensor& scale) const {
  return scale.reciprocal();
}

// Products of FP8 codes add up exactly in float64, in any order, so a tensor's one scale is
// applied afterwards. Tiles' scales differ along the sum and are applied first, which is just as
// exact for the powers of two that they are by default.
Tensor Device::multiply(const Factor& a, const Factor& b, at::ScalarType type) const {
  c10::SmallVector<Tensor, 2> postponed;
  const auto values_of = [&](const Factor& factor) {
    if (!factor.tiling.is_per_tensor()) return decode(factor, type);
    postponed.push_back(factor.scale_inv);
    return decode({factor.codes, factor.tiling, factor.format}, type);
  };
  const Tensor left = values_of(a);
  const Tensor right = values_of(b);
  Tensor product = dense::product({left, a.is_transposed}, {right, !b.is_transposed});
  if (!postponed.empty()) apply_scales(product, postponed);
  return product;
}

void Device::apply_scales(const Tensor& product, at::TensorList scales) const {
  const Tensor first = scales.front().to(product.scalar_type());
  product.mul_(scales.size() == 1 ? first : first * scales.back());
}

}  // namespace reference
