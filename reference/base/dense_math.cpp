// The arithmetic of base/dense.h.
#include <ATen/ATen.h>

#include <cmath>
#include <optional>
#include <span>

#include "base/dense.h"
#include "base/kernels.h"

namespace reference::dense {
namespace {

// Beyond this, BLAS gains more from its blocking than it spends on starting.
constexpr int64_t kMostProductsInOneLoop = 1 << 21;

bool is_plain(const Tensor& tensor, at::ScalarType type) {
  return tensor.is_cpu() && tensor.scalar_type() == type && tensor.is_contiguous();
}

std::optional<Spread> spread_of(const Tensor& a, const Tensor& b) {
  const at::ScalarType type = a.scalar_type();
  if ((type != at::kDouble && type != at::kFloat) || !is_plain(a, type) || !is_plain(b, type))
    return std::nullopt;
  if (a.sizes() == b.sizes()) return Spread{Spread::Kind::kWhole, 1, a.numel()};
  if (a.dim() != 2) return std::nullopt;
  const int64_t rows = a.sizes()[0];
  const int64_t cols = a.sizes()[1];
  if (b.sizes() == at::IntArrayRef{cols}) return Spread{Spread::Kind::kRow, rows, cols};
  if (b.sizes() == at::IntArrayRef{rows, 1}) return Spread{Spread::Kind::kColumn, rows, cols};
  return std::nullopt;
}

void run_loop(Arithmetic operation, Spread spread, const Tensor& a, const Tensor& b,
              const Tensor& result) {
  const auto run = [&]<typename Real>(Real* to) {
    arithmetic_kernel(operation, spread, a.const_data_ptr<Real>(), b.const_data_ptr<Real>(), to);
  };
  a.scalar_type() == at::kDouble ? run(result.data_ptr<double>()) : run(result.data_ptr<float>());
}

// Whether there was a loop for these operands.
bool compute_in_place(Arithmetic operation, const Tensor& a, const Tensor& b) {
  const std::optional<Spread> spread = spread_of(a, b);
  if (spread) run_loop(operation, *spread, a, b, a);
  return spread.has_value();
}

// Undefined if there was no loop.
Tensor computed(Arithmetic operation, const Tensor& a, const Tensor& b) {
  const std::optional<Spread> spread = spread_of(a, b);
  if (!spread) return {};
  Tensor result = dense::empty_like(a);
  run_loop(operation, *spread, a, b, result);
  return result;
}

bool can_fold(const Tensor& tensor) {
  return is_plain(tensor, at::kDouble) && tensor.numel() > 0;
}

Tensor folded(Arithmetic operation, const Tensor& tensor) {
  Tensor result = empty({}, at::kDouble, at::kCPU);
  *result.data_ptr<double>() =
      fold_kernel(operation, tensor.const_data_ptr<double>(), tensor.numel());
  return result;
}

// The last two dimensions, as they enter the product.
std::pair<int64_t, int64_t> extents_of(Side side) {
  const int64_t rows = side.values.size(-2);
  const int64_t cols = side.values.size(-1);
  return side.is_transposed ? std::pair(cols, rows) : std::pair(rows, cols);
}

Tensor product_in_loops(Side a, Side b, const ProductShape& shape) {
  at::DimVector sizes(a.values.sizes());
  sizes.end()[-2] = shape.rows;
  sizes.back() = shape.cols;
  Tensor result = empty(sizes, at::kDouble, at::kCPU);
  const Tensor turned =
      b.is_transposed ? empty({shape.inner, shape.cols}, at::kDouble, at::kCPU) : Tensor();
  for (int64_t matrix = 0; matrix < (sizes.size() == 3 ? sizes[0] : 1); ++matrix) {
    const double* right = b.values.const_data_ptr<double>() + matrix * shape.inner * shape.cols;
    if (b.is_transposed) {
      transpose_kernel(right, shape.cols, shape.inner, turned.data_ptr<double>());
      right = turned.const_data_ptr<double>();
    }
    product_kernel(shape, a.values.const_data_ptr<double>() + matrix * shape.rows * shape.inner,
                   right, result.data_ptr<double>() + matrix * shape.rows * shape.cols);
  }
  return result;
}

}  // namespace

Tensor add(const Tensor& a, const Tensor& b) {
  const Tensor sum = computed(Arithmetic::kAdd, a, b);
  return sum.defined() ? sum : a + b;
}

Tensor multiply(const Tensor& a, const Tensor& b) {
  const Tensor result = computed(Arithmetic::kMultiply, a, b);
  return result.defined() ? result : a * b;
}

Tensor larger(const Tensor& a, const Tensor& b) {
  const Tensor result = computed(Arithmetic::kMax, a, b);
  return result.defined() ? result : at::maximum(a, b);
}

void add_to(const Tensor& a, const Tensor& b) {
  if (!compute_in_place(Arithmetic::kAdd, a, b)) a.add_(b);
}

void multiply_by(const Tensor& a, const Tensor& b) {
  if (!compute_in_place(Arithmetic::kMultiply, a, b)) a.mul_(b);
}

void subtract_from(const Tensor& a, const Tensor& b) {
  if (!compute_in_place(Arithmetic::kSubtract, a, b)) a.sub_(b);
}

void raise_to(const Tensor& a, const Tensor& b) {
  if (!compute_in_place(Arithmetic::kMax, a, b)) a.clamp_min_(b);
}

void scale(const Tensor& tensor, double factor) {
  if (is_plain(tensor, at::kDouble)) {
    scale_kernel(tensor.data_ptr<double>(), tensor.numel(), factor);
  } else if (is_plain(tensor, at::kFloat)) {
    scale_kernel(tensor.data_ptr<float>(), tensor.numel(), static_cast<float>(factor));
  } else {
    tensor.mul_(factor);
  }
}

Tensor square_root(const Tensor& tensor) {
  const auto root = [](auto value) { return std::sqrt(value); };
  if (!tensor.is_cpu()) return tensor.sqrt();
  return tensor.scalar_type() == at::kDouble ? map<double>(tensor, root) : map<float>(tensor, root);
}

Tensor column_sums(const Tensor& matrix, at::ScalarType type) {
  if (type != at::kDouble || !is_plain(matrix, type)) return matrix.sum(0, false, type);
  const int64_t cols = matrix.size(1);
  Tensor sums = zeros({cols}, type, at::kCPU);
  auto* to = sums.data_ptr<double>();
  const auto* row = matrix.const_data_ptr<double>();
  for (int64_t left = matrix.size(0); left > 0; --left, row += cols)
    arithmetic_kernel(Arithmetic::kAdd, {Spread::Kind::kWhole, 1, cols}, to, row, to);
  return sums;
}

Tensor row_means(const Tensor& matrix) {
  if (!is_plain(matrix, at::kDouble)) return matrix.mean(1, /*keepdim=*/true);
  const int64_t cols = matrix.size(1);
  Tensor means = empty({matrix.size(0), 1}, at::kDouble, at::kCPU);
  const auto* row = matrix.const_data_ptr<double>();
  for (double& mean : std::span(means.data_ptr<double>(), means.numel())) {
    mean = fold_kernel(Arithmetic::kAdd, row, cols) / static_cast<double>(cols);
    row += cols;
  }
  return means;
}

Tensor total(const Tensor& tensor) {
  return can_fold(tensor) ? folded(Arithmetic::kAdd, tensor) : tensor.sum();
}

Tensor largest(const Tensor& tensor) {
  return can_fold(tensor) ? folded(Arithmetic::kMax, tensor) : tensor.max();
}

Tensor smallest(const Tensor& tensor) {
  return can_fold(tensor) ? folded(Arithmetic::kMin, tensor) : tensor.min();
}

Tensor product(Side a, Side b) {
  const auto [rows, inner] = extents_of(a);
  const auto [right_inner, cols] = extents_of(b);
  const bool is_batch = a.values.dim() == 3;
  const bool fits = inner == right_inner && a.values.dim() == b.values.dim() &&
                    (!is_batch || a.values.size(0) == b.values.size(0));
  if (fits && is_plain(a.values, at::kDouble) && is_plain(b.values, at::kDouble) &&
      rows * inner * cols <= kMostProductsInOneLoop) {
    return product_in_loops(
        a, b, {rows, inner, cols, a.is_transposed ? 1 : inner, a.is_transposed ? rows : 1});
  }
  const auto oriented = [](Side side) {
    return side.is_transposed ? side.values.transpose(-2, -1) : side.values;
  };
  return is_batch ? at::bmm(oriented(a), oriented(b)) : at::mm(oriented(a), oriented(b));
}

}  // namespace reference::dense
