// The noise of `native`: how far a baseline moves when its initial weights move by one bf16 ulp.
#include <algorithm>
#include <cmath>

#include "harness/checks/compare/difference.h"
#include "harness/checks/compare/gradient_fit.h"
#include "harness/checks/compare/series.h"
#include "harness/checks/judge.h"

namespace fp8check {
namespace {

constexpr double kEnoughSteps = 4;
// The largest distance of four runs is seldom 1.5 times that of the first.
constexpr double kCertainPartOfOneRun = 2.0 / 3;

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

// No gradient's band is narrower than the median one: a gradient that hardly depends on the weights
// still has the rounding noise of its own sums.
void measure_gradients(const Record& baseline, const std::vector<const FinishedRun*>& perturbed,
                       NoiseBand& band) {
  const FirstGradients gradients(baseline);
  std::vector<double> shares;
  std::vector<double> gains;  // in standard errors
  for (const auto& [key, tensor] : gradients.all) {
    if (tensor->count() < kEnoughElements || !(gradients.largest_norm > 0)) continue;
    double& share = band.distances[kind_of(key.name)];
    double& gain = band.gains[kind_of(key.name)];
    for (const FinishedRun* moved : perturbed) {
      const Tensor* other = moved->record->whole_tensor(key);
      if (other == nullptr || other->shape != tensor->shape || moved->record->overflowed(key))
        continue;
      const GradientFit fit = fit_gradient(*other, *tensor, Region::whole(tensor->shape));
      share = std::max(share, fit.distance / gradients.size_of(key, *tensor));
      gain = std::max(gain, std::abs(fit.gain));
      if (fit.gain_error > kNarrowestBand) gains.push_back(fit.gain / fit.gain_error);
    }
    shares.push_back(share);
  }
  if (shares.empty()) return;
  std::ranges::sort(shares);
  const double least = std::max(shares[shares.size() / 2], kNarrowestBand);
  for (auto& [name, share] : band.distances) share = std::max(share, least);
  if (gains.empty()) return;
  const double squares = sum_of_squares(gains.data(), std::ssize(gains));
  band.gain_spread = std::max(1.0, std::sqrt(squares / static_cast<double>(gains.size())));
}

}  // namespace

std::shared_ptr<const NoiseBand> measure_noise(const FinishedRun& baseline,
                                               const std::vector<const FinishedRun*>& perturbed,
                                               bool are_more_to_come) {
  auto band = std::make_shared<NoiseBand>();
  for (const FinishedRun* moved : perturbed) {
    const int until = moved->record->first_other_skip(*baseline.record);
    widen_by_metrics(moved->record->metrics, baseline.record->metrics, until, band->metrics);
    widen_by_metrics(moved->record->evaluations, baseline.record->evaluations, until,
                     band->evaluations);
    widen_by_tensors(*moved->record, *baseline.record, *band);
  }
  measure_gradients(*baseline.record, perturbed, *band);
  if (are_more_to_come) {  // what passes now must also pass with all four
    band->certain_part = kCertainPartOfOneRun;
    band->gain_spread = std::max(1.0, band->gain_spread / 2);
  }
  // A timing that the manifest ignores must not pass for a response to `perturb`.
  const Tolerances& tolerances = baseline.spec.tolerance;
  std::erase_if(band->metrics, [&](const auto& entry) { return tolerances.ignores(entry.first); });
  return band;
}

}  // namespace fp8check
