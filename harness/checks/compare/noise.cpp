// The noise of `native`: how far a baseline moves when its initial weights move by one bf16 ulp.
#include <algorithm>
#include <cmath>

#include "harness/checks/compare/difference.h"
#include "harness/checks/compare/series.h"
#include "harness/checks/judge.h"

namespace fp8check {
namespace {

constexpr double kEnoughSteps = 4;
constexpr int64_t kEnoughElements = 32;

void widen_by_metrics(const Metrics& moved, const Metrics& baseline, int until,
                      std::map<std::string, double>& band) {
  for (const auto& [name, readings] : baseline) {
    double& noise = band[name];
    const double size = largest_reading(readings);
    if (!moved.contains(name) || size == 0) continue;
    // The largest of only a few samples often falls short of the noise.
    const double shortfall = std::max(1.0, kEnoughSteps / static_cast<double>(readings.size()));
    for (const auto& [step, reading] : moved.at(name)) {
      if (!readings.contains(step) || step >= until) continue;
      const double difference = std::abs(reading.value - readings.at(step).value);
      if (std::isfinite(difference)) noise = std::max(noise, shortfall * difference / size);
    }
  }
}

void widen_by_tensors(const Record& moved, const Record& baseline, NoiseBand& band) {
  const RoleSizes sizes = largest_by_role(baseline);
  for (const auto& [key, tensor] : baseline.tensors) {
    if (key.step > baseline.first_update() || !has_noise_band(key.role)) continue;
    if (baseline.overflowed(key) || moved.overflowed(key)) continue;
    double& noise = band.roles[key.role.name()];
    const Tensor* other = moved.whole_tensor(key);
    const double size = size_of(tensor.largest, sizes.at({key.step, key.role}));
    if (other == nullptr || tensor.gap || other->shape != tensor.shape || size == 0) continue;
    noise = std::max(noise, value_difference(*other, tensor, INFINITY).largest / size);
  }
}

// No gradient's band is narrower, as a share of its norm, than the median one: a gradient that
// hardly depends on the weights still has the rounding noise of its own sums.
std::map<std::string, double> noise_distances(const Record& baseline,
                                              const std::vector<const FinishedRun*>& perturbed) {
  std::vector<std::pair<TensorKey, const Tensor*>> gradients;
  double largest_norm = 0;
  for (const auto& [key, tensor] : baseline.tensors) {
    if (key.step != baseline.first_update() || key.role != Role::kGrad || tensor.gap) continue;
    largest_norm = std::max(largest_norm, tensor.norm);
    if (tensor.count() >= kEnoughElements) gradients.emplace_back(key, &tensor);
  }
  if (gradients.empty() || largest_norm == 0) return {};
  std::map<std::string, double> distances;
  std::vector<double> shares;
  for (const auto& [key, tensor] : gradients) {
    double& distance = distances[key.name];
    for (const FinishedRun* moved : perturbed) {
      const Tensor* other = moved->record->whole_tensor(key);
      if (other == nullptr || other->shape != tensor->shape || moved->record->overflowed(key))
        continue;
      distance = std::max(distance, distance_between(*other, *tensor));
    }
    shares.push_back(distance / size_of(tensor->norm, largest_norm));
  }
  std::sort(shares.begin(), shares.end());
  const double least = std::max(shares[shares.size() / 2], kNarrowestBand);
  for (const auto& [key, tensor] : gradients) {
    distances[key.name] =
        std::max(distances[key.name], least * size_of(tensor->norm, largest_norm));
  }
  return distances;
}

}  // namespace

std::shared_ptr<const NoiseBand> measure_noise(const FinishedRun& baseline,
                                               const std::vector<const FinishedRun*>& perturbed) {
  auto band = std::make_shared<NoiseBand>();
  for (const FinishedRun* moved : perturbed) {
    const int until = moved->record->first_other_skip(*baseline.record);
    widen_by_metrics(moved->record->metrics, baseline.record->metrics, until, band->metrics);
    widen_by_metrics(moved->record->evaluations, baseline.record->evaluations, until,
                     band->evaluations);
    widen_by_tensors(*moved->record, *baseline.record, *band);
  }
  band->distances = noise_distances(*baseline.record, perturbed);
  // A timing that the manifest ignores must not pass for a response to `perturb`.
  const Tolerances& tolerances = baseline.spec.tolerance;
  std::erase_if(band->metrics, [&](const auto& entry) { return tolerances.ignores(entry.first); });
  return band;
}

}  // namespace fp8check
