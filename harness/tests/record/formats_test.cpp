#include "harness/record/formats.h"

#include <gtest/gtest.h>

#include <cmath>
#include <random>

#include "harness/record/kernels.h"

namespace fp8check {
namespace {

class Fp8Codec : public testing::TestWithParam<Dtype> {
 protected:
  static int last_finite() { return GetParam() == Dtype::kE4M3 ? 0x7E : 0x7B; }
  static float decoded(int code) { return decode_fp8(static_cast<uint8_t>(code), GetParam()); }
  static int encoded(float value) { return encode_fp8(value, GetParam()); }
};

TEST_P(Fp8Codec, EveryCodeHasTheValueOfItsFields) {
  const int bits = GetParam() == Dtype::kE4M3 ? 3 : 2;
  const int bias = GetParam() == Dtype::kE4M3 ? 7 : 15;
  for (int code = 0; code <= last_finite(); ++code) {
    const int exponent = code >> bits;
    const double fraction = std::ldexp(code % (1 << bits), -bits);
    const double value =
        exponent == 0 ? std::ldexp(fraction, 1 - bias) : std::ldexp(1 + fraction, exponent - bias);
    EXPECT_EQ(decoded(code), value);
    EXPECT_EQ(decoded(code | 0x80), -value);
    EXPECT_EQ(encoded(decoded(code)), code);
    EXPECT_EQ(encoded(-decoded(code)), code | 0x80);
  }
  EXPECT_EQ(decoded(last_finite()), largest_of(GetParam()));
  for (int code = last_finite() + 1; code < 0x80; ++code) {
    EXPECT_TRUE(code == 0x7C ? std::isinf(decoded(code)) : std::isnan(decoded(code)));
  }
}

TEST_P(Fp8Codec, MidpointsGoToEvenAndTheirNeighboursToTheNearest) {
  for (int code = 0; code < last_finite(); ++code) {
    const float middle = (decoded(code) + decoded(code + 1)) / 2;
    EXPECT_EQ(encoded(middle), code + code % 2);
    EXPECT_EQ(encoded(-middle), (code + code % 2) | 0x80);
    EXPECT_EQ(encoded(std::nextafter(middle, 0.0F)), code);
    EXPECT_EQ(encoded(std::nextafter(middle, INFINITY)), code + 1);
  }
}

TEST_P(Fp8Codec, SaturatesAndKeepsNan) {
  for (const float factor : {1.0000001F, 1.04F, 1.08F, 2.0F, 1e30F, INFINITY}) {
    EXPECT_EQ(encoded(largest_of(GetParam()) * factor), last_finite());
    EXPECT_EQ(encoded(-largest_of(GetParam()) * factor), last_finite() | 0x80);
  }
  EXPECT_EQ(encoded(NAN), 0x7F);
  EXPECT_EQ(encoded(1e-45F), 0);
  EXPECT_EQ(encoded(-1e-30F), 0x80);
}

TEST_P(Fp8Codec, TheVectorLoopEqualsTheScalarCast) {
  std::mt19937 random(1);
  constexpr int64_t kCount = kChunk - 3;
  Chunk<float> values{};
  Chunk<float> scales{};
  Chunk<uint8_t> codes{};
  for (int round = 0; round < 50; ++round) {
    for (float& value : values)
      value = std::bit_cast<float>(static_cast<uint32_t>(random() % 0x7F800000));
    scales.fill(round % 2 == 0 ? 1.0F : -0.37F);
    cast_to_fp8(values.data(), scales.data(), kCount, GetParam(), codes.data());
    for (int64_t i = 0; i < kCount; ++i) ASSERT_EQ(codes[i], encoded(values[i] * scales[i]));
  }
}

INSTANTIATE_TEST_SUITE_P(Formats, Fp8Codec, testing::Values(Dtype::kE4M3, Dtype::kE5M2),
                         [](const auto& row) { return std::string(name_of(row.param)); });

TEST(Formats, E8M0IsAPowerOfTwo) {
  for (int code = 0; code < 255; ++code) {
    EXPECT_EQ(decode_fp8(static_cast<uint8_t>(code), Dtype::kE8M0), std::ldexp(1.0, code - 127));
  }
  EXPECT_TRUE(std::isnan(decode_fp8(255, Dtype::kE8M0)));
}

TEST(Formats, HalfPrecisionRoundsToEven) {
  EXPECT_EQ(round_to_bf16(1 + 0x1p-8F), 1);
  EXPECT_EQ(round_to_bf16(1 + 0x3p-8F), 1 + 0x1p-6F);
  EXPECT_TRUE(std::isnan(round_to_bf16(NAN)));
  EXPECT_EQ(decode_f16(0x3C00), 1);
  EXPECT_EQ(decode_f16(0x8001), -0x1p-24F);
  for (uint16_t bits = 0; bits < 0x7BFF; ++bits) {
    const float middle = (decode_f16(bits) + decode_f16(bits + 1)) / 2;
    ASSERT_EQ(round_to_f16(middle), decode_f16(bits + bits % 2));
  }
  EXPECT_EQ(round_to_f16(65520), INFINITY);
}

TEST(Kernels, ANanIsNeverLost) {
  const std::vector<double> clean(40, 1);
  std::vector<double> tainted = clean;
  tainted[17] = NAN;
  tainted[30] = -HUGE_VAL;
  EXPECT_TRUE(std::isnan(largest_magnitude(tainted.data(), 40)));
  EXPECT_TRUE(std::isnan(largest_difference(clean.data(), tainted.data(), 40)));
}

}  // namespace
}  // namespace fp8check
