// Momentum, orthogonalized by Newton-Schulz steps, with decoupled decay, as torch.optim.Muon.
#include <algorithm>
#include <cmath>

#include "harness/checks/update/algorithm.h"

namespace fp8check {
namespace {

struct DenseMatrix {
  DenseMatrix(int64_t own_rows, int64_t own_columns)
      : rows(own_rows), columns(own_columns), values(rows * columns) {}

  DenseMatrix transposed() const {
    DenseMatrix result(columns, rows);
    for (int64_t i = 0; i < rows * columns; ++i)
      result.values[i % columns * rows + i / columns] = values[i];
    return result;
  }

  DenseMatrix operator*(const DenseMatrix& right) const {
    DenseMatrix result(rows, right.columns);
    for (int64_t i = 0; i < rows * columns; ++i) {
      const double factor = values[i];
      const double* from = right.values.data() + i % columns * right.columns;
      double* to = result.values.data() + i / columns * right.columns;
      for (int64_t j = 0; j < right.columns; ++j) to[j] += factor * from[j];
    }
    return result;
  }

  int64_t rows;
  int64_t columns;
  std::vector<double> values;
};

struct NewtonSchulz {
  // `x` is no taller than wide. With g = x x':  x <- (a + b g + c g g) x.
  DenseMatrix operator()(DenseMatrix x) const {
    double squares = 0;
    for (const double value : x.values) squares += value * value;
    for (double& value : x.values) value /= std::max(std::sqrt(squares), least_norm);
    for (int step = 0; step < steps; ++step) {
      const DenseMatrix gram = x * x.transposed();
      DenseMatrix factor = gram * gram;
      for (int64_t i = 0; i < x.rows * x.rows; ++i)
        factor.values[i] =
            c * factor.values[i] + b * gram.values[i] + (i % (x.rows + 1) == 0 ? a : 0);
      x = factor * x;
    }
    return x;
  }

  int steps;
  double a;
  double b;
  double c;
  double least_norm;
};

}  // namespace

UpdateRule muon_rule(const OptimizerSettings& settings) {
  constexpr double kMostSteps = 100;
  const double lr = settings.lr;
  const double decay = settings.get("weight_decay", 0);
  const double momentum = settings.get("momentum", 0.95);
  const bool nesterov = settings.get("nesterov", 1) != 0;
  const bool matches_adamw = settings.is_on("match_adamw");
  const NewtonSchulz iterate{
      static_cast<int>(std::fmin(std::fmax(settings.get("ns_steps", 5), 0), kMostSteps)),
      settings.get("ns_a", 3.4445), settings.get("ns_b", -4.7750), settings.get("ns_c", 2.0315),
      settings.get("ns_eps", 1e-7)};

  const auto move = [=](double master, double grad, OptimizerState& state) {
    state[0] = momentum * state[0] + (1 - momentum) * grad;
    return -lr * decay * master;
  };
  const auto direction = [=](double grad, const OptimizerState& state) {
    return nesterov ? momentum * state[0] + (1 - momentum) * grad : state[0];
  };
  const auto moves = [=](std::vector<double>& values, int64_t rows, int64_t columns) {
    DenseMatrix matrix(rows, columns);
    matrix.values = values;
    values = (rows > columns ? iterate(matrix.transposed()).transposed() : iterate(matrix)).values;
    const auto tall = static_cast<double>(rows);
    const auto wide = static_cast<double>(columns);
    const double size = lr * (matches_adamw ? 0.2 * std::sqrt(std::max(tall, wide))
                                            : std::sqrt(std::max(1.0, tall / wide)));
    for (double& value : values) value *= -size;
    return size;
  };
  UpdateRule rule{.state = {"momentum"},
                  .move = move,
                  .amplification = 1 / (1 - momentum),
                  .matrix = MatrixRule{direction, moves}};
  // The steps multiply the rounding of a direction that the gradient lacks by about 500.
  if (settings.get("ns_bits", 32) < 32) rule.matrix->moves = nullptr;
  return rule;
}

}  // namespace fp8check
