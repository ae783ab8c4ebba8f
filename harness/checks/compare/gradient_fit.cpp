#include "harness/checks/compare/gradient_fit.h"

#include <cmath>

#include "harness/checks/compare/closeness.h"
#include "harness/checks/compare/limits.h"

namespace fp8check {
namespace {

// All of one token's rounding goes the same way, which no row or column shows. Measured.
constexpr double kSharedNoise = 0.03;

struct Squares {
  double ours = 0;
  double theirs = 0;

  double sum() const { return ours + theirs; }
};

double scatter_of(const std::vector<Squares>& parts, double gain) {
  double total = 0;
  for (const Squares& part : parts) {
    const double left = part.ours - part.theirs - gain * part.sum();
    total += left * left;
  }
  return std::sqrt(total);
}

}  // namespace

FirstGradients::FirstGradients(const Record& record) {
  std::map<std::string, const Tensor*> busiest_experts;  // by kind
  for (const auto& [key, tensor] : record.tensors) {
    if (key.step != record.first_update() || key.role != Role::kGrad || tensor.gap) continue;
    largest_norm = std::max(largest_norm, tensor.norm);
    all.emplace_back(key, &tensor);
    if (!is_routed_expert(key.name)) continue;
    const Tensor*& busiest = busiest_experts[kind_of(key.name)];
    if (busiest == nullptr || tensor.norm > busiest->norm) busiest = &tensor;
  }
  for (const auto& [key, tensor] : all) {
    if (tensor->norm == 0 && is_routed_expert(key.name))
      stand_ins[key] = busiest_experts.at(kind_of(key.name));
  }
}

const Tensor& FirstGradients::yardstick(const TensorKey& key, const Tensor& tensor) const {
  const auto found = stand_ins.find(key);
  return found != stand_ins.end() ? *found->second : tensor;
}

double FirstGradients::size_of(const TensorKey& key, const Tensor& tensor) const {
  return fp8check::size_of(yardstick(key, tensor).norm, largest_norm);
}

GradientFit fit_gradient(const Tensor& ours, const Tensor& theirs, const Region& region) {
  constexpr int64_t kMostParts = 4096;  // further rows and columns are folded into these
  const int64_t width = std::max<int64_t>(ours.shape.empty() ? 1 : ours.shape.back(), 1);
  std::vector<Squares> columns(std::min(width, kMostParts));
  std::vector<Squares> rows(std::clamp<int64_t>(ours.count() / width, 1, kMostParts));
  PairReader pair(ours, theirs);
  double apart = 0;
  region.for_each_stretch(kChunk, [&](const Stretch& part) {
    const auto [a, b] = pair.values(part.global, part.length);
    for (int64_t i = 0; i < part.length;) {
      const int64_t column = (part.global + i) % width;
      const int64_t first = column % kMostParts;
      const int64_t length = std::min({part.length - i, width - column, kMostParts - first});
      Squares& row = rows[(part.global + i) / width % kMostParts];
      row.ours += sum_of_squares(&a[i], length);
      row.theirs += sum_of_squares(&b[i], length);
      for (int64_t j = 0; j < length; ++j, ++i) {
        columns[first + j].ours += a[i] * a[i];
        columns[first + j].theirs += b[i] * b[i];
        a[i] -= b[i];
      }
    }
    apart += sum_of_squares(a.data(), part.length);
  });
  Squares all;
  double unevenness = 0;
  for (const Squares& row : rows) {
    all = {all.ours + row.ours, all.theirs + row.theirs};
    unevenness += row.sum() * row.sum();
  }
  GradientFit fit{std::sqrt(all.ours), std::sqrt(all.theirs), std::sqrt(apart)};
  if (!(all.sum() > 0)) return fit;
  fit.rows = all.sum() * all.sum() / unevenness;
  const double growth = fit.our_norm - fit.their_norm;
  fit.gain = (all.ours - all.theirs) / all.sum();
  fit.noise = std::sqrt(std::max(apart - growth * growth, 0.0) / (all.sum() / 2));
  const double scatter = std::max(scatter_of(rows, fit.gain), scatter_of(columns, fit.gain));
  fit.gain_error = std::hypot(scatter / all.sum(), kSharedNoise * fit.noise);
  return fit;
}

}  // namespace fp8check
