// The noise of `native`: how far a baseline moves when its initial weights move by one bf16 ulp.
#include <cmath>

#include "harness/checks/comparison.h"
#include "harness/checks/difference.h"
#include "harness/checks/judge.h"

namespace fp8check {
namespace {

void widen_by_metrics(const Metrics& moved, const Metrics& baseline, NoiseBand& band) {
  for (const auto& [name, readings] : baseline) {
    double& noise = band.metrics[name];
    const double size = largest_reading(readings);
    if (!moved.contains(name) || size == 0) continue;
    for (const auto& [step, reading] : moved.at(name)) {
      if (!readings.contains(step)) continue;
      noise = std::max(noise, std::abs(reading.value - readings.at(step).value) / size);
    }
  }
}

void widen_by_tensors(const Record& moved, const Record& baseline, NoiseBand& band) {
  const RoleSizes sizes = largest_by_role(baseline);
  for (const auto& [key, tensor] : baseline.tensors) {
    if (key.step != 1 || (key.role != "grad" && key.role != "master")) continue;
    double& noise = band.roles[key.role];
    const Tensor* other = moved.whole_tensor(key);
    const double size = size_of(tensor.largest, sizes.at({key.step, key.role}));
    if (other == nullptr || tensor.gap || other->shape != tensor.shape || size == 0) continue;
    noise = std::max(noise, value_difference(*other, tensor, INFINITY).largest / size);
  }
}

}  // namespace

std::shared_ptr<const NoiseBand> measure_noise(const Trial& baseline,
                                               const std::vector<const Trial*>& perturbed) {
  auto band = std::make_shared<NoiseBand>();
  for (const Trial* moved : perturbed) {
    widen_by_metrics(moved->record->metrics, baseline.record->metrics, *band);
    widen_by_tensors(*moved->record, *baseline.record, *band);
  }
  // A timing that the manifest ignores must not pass for a response to `perturb`.
  const Tolerances tolerances(baseline.spec.tolerance, baseline.spec.manifest);
  for (const std::string& name : tolerances.ignored) band->metrics.erase(name);
  return band;
}

}  // namespace fp8check
