#include "base/kernels.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <functional>

namespace reference::dense {
namespace {

// As in ATen, the larger or smaller of a number and NaN is NaN.
template <typename Visitor>
void with_operation(Arithmetic operation, const Visitor& visit) {
  switch (operation) {
    case Arithmetic::kAdd:
      return visit(std::plus());
    case Arithmetic::kSubtract:
      return visit(std::minus());
    case Arithmetic::kMultiply:
      return visit(std::multiplies());
    case Arithmetic::kMax:
      return visit([](auto x, auto y) { return x > y || std::isnan(x) ? x : y; });
    case Arithmetic::kMin:
      return visit([](auto x, auto y) { return x < y || std::isnan(x) ? x : y; });
  }
}

template <typename Real, typename Operation>
void apply(const Operation& operation, Spread spread, const Real* a, const Real* b, Real* result) {
  for (int64_t row = 0; row < spread.rows; ++row, a += spread.cols, result += spread.cols) {
    if (spread.kind == Spread::Kind::kColumn) {
      const Real other = b[row];
      for (int64_t i = 0; i < spread.cols; ++i) result[i] = operation(a[i], other);
    } else {
      const Real* others = spread.kind == Spread::Kind::kRow ? b : b + row * spread.cols;
      for (int64_t i = 0; i < spread.cols; ++i) result[i] = operation(a[i], others[i]);
    }
  }
}

using Lanes __attribute__((vector_size(4 * sizeof(double)))) = double;

// The sums of a tile of the result stay in registers. `Element` is double or Lanes.
template <typename Element, int kRows, int kElements>
void multiply_tile(const ProductShape& shape, const double* a, const double* b, double* c) {
  constexpr int64_t kWidth = sizeof(Element) / sizeof(double);  // NOLINT(*-sizeof-expression)
  Element sums[kRows][kElements] = {};
  for (int64_t k = 0; k < shape.inner; ++k) {
    for (int column = 0; column < kElements; ++column) {
      Element right;
      std::memcpy(&right, b + k * shape.cols + column * kWidth, sizeof right);
      for (int row = 0; row < kRows; ++row)
        sums[row][column] += a[row * shape.a_row_stride + k * shape.a_inner_stride] * right;
    }
  }
  for (int row = 0; row < kRows; ++row) {
    for (int column = 0; column < kElements; ++column) {
      const Element sum = sums[row][column];
      std::memcpy(c + row * shape.cols + column * kWidth, &sum, sizeof sum);
    }
  }
}

template <int kRows>
void multiply_rows(const ProductShape& shape, const double* a, const double* b, double* c) {
  int64_t col = 0;
  for (; col + 8 <= shape.cols; col += 8)
    multiply_tile<Lanes, kRows, 2>(shape, a, b + col, c + col);
  for (; col + 4 <= shape.cols; col += 4)
    multiply_tile<Lanes, kRows, 1>(shape, a, b + col, c + col);
  for (; col < shape.cols; ++col) multiply_tile<double, kRows, 1>(shape, a, b + col, c + col);
}

}  // namespace

template <typename Real>
FP8CHECK_VECTORIZED void arithmetic_kernel(Arithmetic operation, Spread spread, const Real* a,
                                           const Real* b, Real* result) {
  with_operation(operation, [&](auto combine) { apply(combine, spread, a, b, result); });
}

// Eight partial results, so that no operation waits for the one before it.
FP8CHECK_VECTORIZED double fold_kernel(Arithmetic operation, const double* values, int64_t count) {
  constexpr int64_t kPartials = 8;
  double partials[kPartials];
  const int64_t used = std::min(count, kPartials);
  std::copy_n(values, used, partials);
  with_operation(operation, [&](auto combine) {
    int64_t next = used;
    for (; next + kPartials <= count; next += kPartials) {
      for (int64_t i = 0; i < kPartials; ++i) partials[i] = combine(partials[i], values[next + i]);
    }
    for (; next < count; ++next) partials[0] = combine(partials[0], values[next]);
    for (int64_t i = 1; i < used; ++i) partials[0] = combine(partials[0], partials[i]);
  });
  return partials[0];
}

template <typename Real>
FP8CHECK_VECTORIZED void scale_kernel(Real* values, int64_t count, Real factor) {
  for (int64_t i = 0; i < count; ++i) values[i] *= factor;
}

FP8CHECK_VECTORIZED void widen_kernel(const uint16_t* from, int64_t count, float* to) {
  for (int64_t i = 0; i < count; ++i) to[i] = std::bit_cast<float>(uint32_t{from[i]} << 16);
}

FP8CHECK_VECTORIZED void narrow_kernel(const float* from, int64_t count, uint16_t* to) {
  constexpr uint32_t kNan = 0xFFFF;
  for (int64_t i = 0; i < count; ++i) {
    const auto bits = std::bit_cast<uint32_t>(from[i]);
    const uint32_t rounded = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16;
    to[i] = static_cast<uint16_t>(std::isnan(from[i]) ? kNan : rounded);
  }
}

FP8CHECK_VECTORIZED void product_kernel(const ProductShape& shape, const double* a, const double* b,
                                        double* c) {
  int64_t row = 0;
  for (; row + 4 <= shape.rows; row += 4)
    multiply_rows<4>(shape, a + row * shape.a_row_stride, b, c + row * shape.cols);
  for (; row < shape.rows; ++row)
    multiply_rows<1>(shape, a + row * shape.a_row_stride, b, c + row * shape.cols);
}

void transpose_kernel(const double* from, int64_t rows, int64_t cols, double* to) {
  for (int64_t col = 0; col < cols; ++col) {
    for (int64_t row = 0; row < rows; ++row) to[col * rows + row] = from[row * cols + col];
  }
}

template void arithmetic_kernel(Arithmetic, Spread, const float*, const float*, float*);
template void arithmetic_kernel(Arithmetic, Spread, const double*, const double*, double*);
template void scale_kernel(float*, int64_t, float);
template void scale_kernel(double*, int64_t, double);

}  // namespace reference::dense
