#include "harness/record/kernels.h"

#include <cstring>
#include <map>
#include <numeric>

// On x86 each loop is also built for AVX2, and the loader picks.
#if defined(__x86_64__) && !defined(__clang__) && !defined(__SANITIZE_THREAD__)
#define FP8CHECK_VECTORIZED __attribute__((target_clones("avx2", "default")))
#else
#define FP8CHECK_VECTORIZED
#endif

namespace fp8check {
namespace {

template <typename Element>
inline Element element_at(const uint8_t* stored, int64_t index) {
  Element element;
  std::memcpy(&element, stored + index * sizeof(Element), sizeof(Element));
  return element;
}

// Magnitudes order as their bits do, with NaN above infinity; integer maxima vectorize.
inline int64_t magnitude_bits(double value) {
  return std::bit_cast<int64_t>(value) & INT64_MAX;
}
inline int32_t magnitude_bits(float value) {
  return std::bit_cast<int32_t>(value) & INT32_MAX;
}

using CodeValues = std::array<double, 256>;

CodeValues values_of_codes(Dtype format) {
  CodeValues values{};
  for (size_t code = 0; code < values.size(); ++code) {
    values[code] = decode_fp8(static_cast<uint8_t>(code), format);
  }
  return values;
}

const CodeValues& code_table(Dtype format) {
  static const std::map<Dtype, CodeValues> tables = [] {
    std::map<Dtype, CodeValues> all{{Dtype::kE8M0, values_of_codes(Dtype::kE8M0)}};
    for (const CodeFormat& row : kCodeFormats) all[row.dtype] = values_of_codes(row.dtype);
    return all;
  }();
  return tables.at(format);
}

}  // namespace

FP8CHECK_VECTORIZED void widen(Dtype dtype, const uint8_t* stored, int64_t count, double* values) {
  if (dtype == Dtype::kF64) {
    for (int64_t i = 0; i < count; ++i) values[i] = element_at<double>(stored, i);
  } else if (dtype == Dtype::kF32) {
    for (int64_t i = 0; i < count; ++i) values[i] = element_at<float>(stored, i);
  } else if (dtype == Dtype::kBf16) {
    for (int64_t i = 0; i < count; ++i) {
      values[i] = std::bit_cast<float>(uint32_t{element_at<uint16_t>(stored, i)} << 16U);
    }
  } else if (dtype == Dtype::kF16) {
    for (int64_t i = 0; i < count; ++i) values[i] = decode_f16(element_at<uint16_t>(stored, i));
  } else if (dtype == Dtype::kI64) {
    for (int64_t i = 0; i < count; ++i) {
      values[i] = static_cast<double>(element_at<int64_t>(stored, i));
    }
  } else if (dtype == Dtype::kI32) {
    for (int64_t i = 0; i < count; ++i) values[i] = element_at<int32_t>(stored, i);
  } else if (dtype == Dtype::kU8) {
    for (int64_t i = 0; i < count; ++i) values[i] = stored[i];
  } else {
    const CodeValues& table = code_table(dtype);
    for (int64_t i = 0; i < count; ++i) values[i] = table[stored[i]];
  }
}

FP8CHECK_VECTORIZED void narrow(const double* values, int64_t count, Dtype via, float* singles) {
  for (int64_t i = 0; i < count; ++i) singles[i] = static_cast<float>(values[i]);
  if (via == Dtype::kBf16) {
    for (int64_t i = 0; i < count; ++i) singles[i] = round_to_bf16(singles[i]);
  } else if (via == Dtype::kF16) {
    for (int64_t i = 0; i < count; ++i) singles[i] = round_to_f16(singles[i]);
  }
}

FP8CHECK_VECTORIZED void round_in_place(double* values, int64_t count, Dtype via) {
  Chunk<float> singles;
  narrow(values, count, via, singles.data());
  std::copy_n(singles.data(), count, values);
}

FP8CHECK_VECTORIZED void cast_to_fp8(const float* singles, const float* scales, int64_t count,
                                     Dtype format, uint8_t* codes) {
  const CodeFormat row = code_format(format);  // a copy, which `codes` cannot alias
  for (int64_t i = 0; i < count; ++i) codes[i] = encode_fp8(singles[i] * scales[i], row);
}

FP8CHECK_VECTORIZED void fill(float value, int64_t count, float* singles) {
  std::fill_n(singles, count, value);
}

FP8CHECK_VECTORIZED void multiply(const float* factors, int64_t count, double* values) {
  for (int64_t i = 0; i < count; ++i) values[i] *= factors[i];
}

FP8CHECK_VECTORIZED void drop_sign_of_zero(uint8_t* codes, int64_t count) {
  for (int64_t i = 0; i < count; ++i) codes[i] = codes[i] == 0x80 ? 0 : codes[i];
}

FP8CHECK_VECTORIZED double largest_magnitude(const double* values, int64_t count) {
  int64_t largest = 0;
  for (int64_t i = 0; i < count; ++i) largest = std::max(largest, magnitude_bits(values[i]));
  return std::bit_cast<double>(largest);
}

FP8CHECK_VECTORIZED double largest_difference(const double* a, const double* b, int64_t count) {
  int64_t largest = 0;
  for (int64_t i = 0; i < count; ++i) largest = std::max(largest, magnitude_bits(a[i] - b[i]));
  return std::bit_cast<double>(largest);
}

FP8CHECK_VECTORIZED float largest_magnitude(const float* singles, int64_t count) {
  int32_t largest = 0;
  for (int64_t i = 0; i < count; ++i) largest = std::max(largest, magnitude_bits(singles[i]));
  return std::bit_cast<float>(largest);
}

FP8CHECK_VECTORIZED uint8_t largest_code(const uint8_t* codes, int64_t count) {
  uint8_t largest = 0;
  for (int64_t i = 0; i < count; ++i) largest = std::max<uint8_t>(largest, codes[i] & 0x7FU);
  return largest;
}

FP8CHECK_VECTORIZED void fold_magnitudes(const float* singles, int64_t count, float* amax) {
  for (int64_t i = 0; i < count; ++i) {
    amax[i] = std::bit_cast<float>(std::max(magnitude_bits(amax[i]), magnitude_bits(singles[i])));
  }
}

FP8CHECK_VECTORIZED double sum_of_squares(const double* values, int64_t count) {
  constexpr int64_t kLanes = 16;
  std::array<double, kLanes> sums{};
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    for (int64_t lane = 0; lane < kLanes; ++lane) sums[lane] += values[i + lane] * values[i + lane];
  }
  for (; i < count; ++i) sums[0] += values[i] * values[i];
  return std::accumulate(sums.begin(), sums.end(), 0.0);
}

}  // namespace fp8check
