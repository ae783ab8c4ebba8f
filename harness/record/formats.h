// Element types, and the harness's own FP8 and FP4 codec. It shares no code with any trainer.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string_view>

#include "harness/base/text.h"

namespace fp8check {

enum class Dtype : uint8_t {
  kF64,
  kF32,
  kBf16,
  kF16,
  kE4M3,
  kE5M2,
  kE2M1,
  kE8M0,
  kI64,
  kI32,
  kU8,
  kOther
};

// By safetensors' names; BOOL is read as U8.
Dtype dtype_named(std::string_view name);
std::string_view name_of(Dtype dtype);
int64_t width_of(Dtype dtype);  // in bytes; 0 for kOther

constexpr bool is_integer(Dtype dtype) {
  return dtype == Dtype::kI64 || dtype == Dtype::kI32 || dtype == Dtype::kU8;
}

// What a cast rounds to. A code takes one byte: its sign is the top bit, and its magnitude the low
// bits. Magnitudes above the largest one are NaN, but for E5M2's infinity.
struct CodeFormat {
  Dtype dtype;
  std::string_view name;
  int32_t mantissa_bits;
  int32_t bias;
  float largest;
};

constexpr std::array kCodeFormats{
    CodeFormat{Dtype::kE4M3, "E4M3", 3, 7, 448},
    CodeFormat{Dtype::kE5M2, "E5M2", 2, 15, 57344},
    CodeFormat{Dtype::kE2M1, "E2M1", 1, 1, 6},
};

// In any case.
std::optional<Dtype> code_format_named(std::string_view name);
Strings code_format_names();

// FP4 counts too.
constexpr bool is_fp8(Dtype dtype) {
  return std::any_of(kCodeFormats.begin(), kCodeFormats.end(),
                     [&](const CodeFormat& format) { return format.dtype == dtype; });
}
constexpr const CodeFormat& code_format(Dtype dtype) {
  for (const CodeFormat& format : kCodeFormats) {
    if (format.dtype == dtype) return format;
  }
  throw std::logic_error("this type is no code format");
}
constexpr float largest_of(Dtype format) {
  return code_format(format).largest;
}

// Rounds to nearest even and saturates; NaN gives 0x7F with its sign. Has no branches, so that
// loops over it vectorize.
constexpr uint8_t encode_fp8(float value, const CodeFormat& format) {
  const int32_t dropped = 23 - format.mantissa_bits;
  const int32_t rebias = 127 - format.bias;
  const auto bits = std::bit_cast<int32_t>(value);
  const int32_t magnitude = bits & 0x7FFFFFFF;
  const int32_t clamped = std::min(magnitude, std::bit_cast<int32_t>(format.largest));
  const int32_t half = (1 << (dropped - 1)) - 1 + ((clamped >> dropped) & 1);
  const int32_t normal = (clamped + half - (rebias << 23)) >> dropped;
  // In a sum with this power of two, one ulp is the format's smallest subnormal.
  const int32_t anchor = (rebias + 1 + dropped) << 23;
  const int32_t subnormal =
      std::bit_cast<int32_t>(std::bit_cast<float>(clamped) + std::bit_cast<float>(anchor)) - anchor;
  const int32_t is_subnormal = -static_cast<int32_t>(clamped < (rebias + 1) << 23);
  const int32_t is_nan = -static_cast<int32_t>(magnitude > 0x7F800000);
  return static_cast<uint8_t>((subnormal & is_subnormal) | (normal & ~is_subnormal) |
                              (is_nan & 0x7F) | ((bits >> 24) & 0x80));
}
constexpr uint8_t encode_fp8(float value, Dtype format) {
  return encode_fp8(value, code_format(format));
}

// `format` is a code format or E8M0.
float decode_fp8(uint8_t code, Dtype format);
float decode_f16(uint16_t bits);

constexpr float round_to_bf16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  const uint32_t rounded = (bits + 0x7FFFU + ((bits >> 16U) & 1U)) & 0xFFFF0000U;
  return std::bit_cast<float>((bits & 0x7FFFFFFFU) > 0x7F800000U ? bits : rounded);
}
float round_to_f16(float value);

// To fp32, and from there to `via` if that is BF16 or F16.
float round_via(double value, Dtype via);

}  // namespace fp8check
