// The loops that touch every element. They work on chunks that fit the first-level cache.
#pragma once

#include <array>
#include <cstdint>

#include "harness/record/formats.h"

namespace fp8check {

constexpr int64_t kChunk = 1024;
template <typename Element>
using Chunk = std::array<Element, kChunk>;

// `stored` need not be aligned. FP8 codes give their own value, without a scale.
void widen(Dtype dtype, const uint8_t* stored, int64_t count, double* values);
// round_via of each value.
void narrow(const double* values, int64_t count, Dtype via, float* singles);
// The same, of at most kChunk values, widened again.
void round_in_place(double* values, int64_t count, Dtype via);
void cast_to_fp8(const float* singles, const float* scales, int64_t count, Dtype format,
                 uint8_t* codes);
void fill(float value, int64_t count, float* singles);
void multiply(const float* factors, int64_t count, double* values);
// Turns 0x80 into 0x00.
void drop_sign_of_zero(uint8_t* codes, int64_t count);

// These give NaN if any element is NaN.
double largest_magnitude(const double* values, int64_t count);
double largest_difference(const double* a, const double* b, int64_t count);
float largest_magnitude(const float* singles, int64_t count);
// Without its sign. Infinity and NaN have the highest codes.
uint8_t largest_code(const uint8_t* codes, int64_t count);
// amax[i] = max(amax[i], |singles[i]|)
void fold_magnitudes(const float* singles, int64_t count, float* amax);

// The same bits on every machine.
double sum_of_squares(const double* values, int64_t count);

}  // namespace fp8check
