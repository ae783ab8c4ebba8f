// Element formats. A code takes one byte, whatever its width, with its sign on top. This header
// must stay C++17 and free of LibTorch, since nvcc reads it.
#pragma once

#include <array>
#include <cstdint>
#include <limits>
#include <optional>

namespace reference {

// The formats that ATen and the GPU's conversions know.
enum class Fp8Type : uint8_t { kE4M3, kE5M2 };

// What the largest magnitudes of a format stand for.
enum class Specials { kNone, kNan, kInfinityAndNan };

// A sign, an exponent and a mantissa, with subnormals. The CPU's casts need nothing more.
struct Format {
  constexpr Format(const char* own_name, int exponent_bits, int own_mantissa_bits,
                   Specials specials, std::optional<Fp8Type> type = std::nullopt)
      : name(own_name),
        mantissa_bits(own_mantissa_bits),
        bias((1 << (exponent_bits - 1)) - 1),
        max_code((1 << (exponent_bits + mantissa_bits)) - 1 -
                 (specials == Specials::kInfinityAndNan ? 1 << mantissa_bits
                                                        : int{specials == Specials::kNan})),
        fp8_type(type) {
    float step = 1;
    for (int i = 1; i < bias + mantissa_bits; ++i) step /= 2;
    for (int code = 1; code <= max_code; ++code) {
      values[code] = max += step;
      if (code >= (2 << mantissa_bits) && code % (1 << mantissa_bits) == 0) step *= 2;
    }
    for (int code = max_code + 1; code < sign_bit; ++code)
      values[code] = std::numeric_limits<float>::quiet_NaN();
    if (specials == Specials::kInfinityAndNan)
      values[max_code + 1] = std::numeric_limits<float>::infinity();
    for (int code = 0; code < sign_bit; ++code) values[sign_bit + code] = -values[code];
  }

  // The bits of a code that are not its sign.
  constexpr int magnitude_mask() const { return sign_bit - 1; }

  const char* name;
  int mantissa_bits;
  int bias;
  int sign_bit = 0x80;
  int max_code;  // larger magnitudes are infinity or NaN
  std::optional<Fp8Type> fp8_type;
  float max = 0;
  std::array<float, 256> values{};  // by code
};

inline constexpr Format kE4M3("E4M3", 4, 3, Specials::kNan, Fp8Type::kE4M3);
inline constexpr Format kE5M2("E5M2", 5, 2, Specials::kInfinityAndNan, Fp8Type::kE5M2);
inline constexpr Format kE2M1("E2M1", 2, 1, Specials::kNone);

}  // namespace reference
