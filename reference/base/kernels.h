// The CPU's loops for base/dense.h.
#pragma once

#include <cstdint>

// Compiles a function for AVX2 as well, and chooses at load time. The bits are the same, since
// the build fuses no multiply with an add. Clang cannot do this for templates.
#if defined(__x86_64__) && defined(__GNUC__) && !defined(__clang__)
#define FP8CHECK_VECTORIZED __attribute__((target_clones("avx2", "default"), flatten))
#else
#define FP8CHECK_VECTORIZED
#endif

namespace reference::dense {

enum class Arithmetic { kAdd, kSubtract, kMultiply, kMax, kMin };

// How a second operand is spread over a row-major [rows, cols].
struct Spread {
  enum class Kind { kWhole, kRow, kColumn };

  Kind kind;
  int64_t rows;
  int64_t cols;
};

// `Real` is float or double. `result` may be `a`.
template <typename Real>
void arithmetic_kernel(Arithmetic operation, Spread spread, const Real* a, const Real* b,
                       Real* result);

// Of one value or more.
double fold_kernel(Arithmetic operation, const double* values, int64_t count);

template <typename Real>
void scale_kernel(Real* values, int64_t count, Real factor);

// Between fp32 and the bits of bf16. Narrowing rounds to nearest even.
void widen_kernel(const uint16_t* from, int64_t count, float* to);
void narrow_kernel(const float* from, int64_t count, uint16_t* to);

// c [rows, cols] = a [rows, inner] b [inner, cols]. Only `a` need not be row-major.
struct ProductShape {
  int64_t rows;
  int64_t inner;
  int64_t cols;
  int64_t a_row_stride;
  int64_t a_inner_stride;
};
void product_kernel(const ProductShape& shape, const double* a, const double* b, double* c);

void transpose_kernel(const double* from, int64_t rows, int64_t cols, double* to);

}  // namespace reference::dense
