#pragma once

#include <cstdint>

namespace reference {

struct Format {
  const char* name;
  int mantissa_bits;
  int bias;
  float max;
  uint8_t max_code;  // larger magnitudes are infinity or NaN
};

inline constexpr Format kE4M3{"E4M3", 3, 7, 448.0F, 0x7E};
inline constexpr Format kE5M2{"E5M2", 2, 15, 57344.0F, 0x7B};

}  // namespace reference
