#include "harness/record/formats.h"

#include <array>
#include <cmath>
#include <limits>

namespace fp8check {
namespace {

struct DtypeRow {
  std::string_view stored_name;
  std::string_view name;
  Dtype dtype;
  int64_t width;
};

constexpr std::array<DtypeRow, 12> kDtypes{{
    {"F64", "F64", Dtype::kF64, 8},
    {"F32", "F32", Dtype::kF32, 4},
    {"BF16", "BF16", Dtype::kBf16, 2},
    {"F16", "F16", Dtype::kF16, 2},
    {"F8_E4M3", "E4M3", Dtype::kE4M3, 1},
    {"F8_E5M2", "E5M2", Dtype::kE5M2, 1},
    {"", "E2M1", Dtype::kE2M1, 1},
    {"F8_E8M0", "E8M0", Dtype::kE8M0, 1},
    {"I64", "I64", Dtype::kI64, 8},
    {"I32", "I32", Dtype::kI32, 4},
    {"U8", "U8", Dtype::kU8, 1},
    {"", "another type", Dtype::kOther, 0},
}};

constexpr float kFloatNan = std::numeric_limits<float>::quiet_NaN();
constexpr float kFloatInfinity = std::numeric_limits<float>::infinity();

float finite_magnitude(unsigned magnitude, unsigned mantissa_bits, int bias) {
  const int exponent = static_cast<int>(magnitude >> mantissa_bits);
  const unsigned fraction = magnitude & ((1U << mantissa_bits) - 1);
  const unsigned significand = exponent == 0 ? fraction : fraction | 1U << mantissa_bits;
  const int power = std::max(exponent, 1) - bias - static_cast<int>(mantissa_bits);
  return static_cast<float>(significand) * std::bit_cast<float>((power + 127) << 23);
}

}  // namespace

Dtype dtype_named(std::string_view name) {
  for (const DtypeRow& row : kDtypes) {
    if (!name.empty() && row.stored_name == name) return row.dtype;
  }
  return name == "BOOL" ? Dtype::kU8 : Dtype::kOther;
}

std::optional<Dtype> code_format_named(std::string_view name) {
  for (const CodeFormat& format : kCodeFormats) {
    if (lower(format.name) == lower(name)) return format.dtype;
  }
  return std::nullopt;
}

Strings code_format_names() {
  Strings names;
  for (const CodeFormat& format : kCodeFormats) names.emplace_back(format.name);
  return names;
}

std::string_view name_of(Dtype dtype) {
  return kDtypes[static_cast<size_t>(dtype)].name;
}

int64_t width_of(Dtype dtype) {
  return kDtypes[static_cast<size_t>(dtype)].width;
}

float decode_f16(uint16_t bits) {
  const unsigned magnitude = bits & 0x7FFFU;
  if (magnitude > 0x7C00) return kFloatNan;
  const float value = magnitude == 0x7C00 ? kFloatInfinity : finite_magnitude(magnitude, 10, 15);
  return bits == magnitude ? value : -value;
}

float decode_fp8(uint8_t code, Dtype format) {
  if (format == Dtype::kE8M0) {
    return code == 0xFF ? kFloatNan : code == 0 ? 0x1p-127F : std::bit_cast<float>(code << 23);
  }
  const CodeFormat& row = code_format(format);
  const unsigned magnitude = code & 0x7FU;
  float value = kFloatInfinity;
  if (magnitude <= encode_fp8(row.largest, row)) {
    value = finite_magnitude(magnitude, row.mantissa_bits, row.bias);
  } else if (format != Dtype::kE5M2 || magnitude != 0x7C) {
    return kFloatNan;
  }
  return code == magnitude ? value : -value;
}

float round_to_f16(float value) {
  if (!std::isfinite(value) || value == 0) return value;
  if (std::abs(value) >= 65520.0F) return std::copysign(kFloatInfinity, value);
  const int ulp = std::max(std::ilogb(value), -14) - 10;
  return std::ldexp(std::nearbyint(std::ldexp(value, -ulp)), ulp);
}

float round_via(double value, Dtype via) {
  const auto single = static_cast<float>(value);
  return via == Dtype::kBf16  ? round_to_bf16(single)
         : via == Dtype::kF16 ? round_to_f16(single)
                              : single;
}

}  // namespace fp8check
