#include "optim/kernels.h"

#include <cmath>

#include "base/vectorized.h"

namespace reference {

template <typename Real>
FP8CHECK_VECTORIZED void adam_kernel(const AdamStep& step, int64_t size,
                                     const Real* __restrict grad, const Real* __restrict retained,
                                     Real* __restrict master, Real* __restrict exp_avg,
                                     Real* __restrict exp_avg_sq) {
  const auto real = [](double value) { return static_cast<Real>(value); };
  const Real clip = real(step.clip);
  const Real step_size = real(step.step_size);
  const Real deviation_factor = real(step.deviation_factor);
  for (int64_t i = 0; i < size; ++i) {
    const Real g = grad[i] * clip;
    exp_avg[i] = exp_avg[i] * real(AdamStep::kBeta1) + g * real(1 - AdamStep::kBeta1);
    exp_avg_sq[i] = exp_avg_sq[i] * real(AdamStep::kBeta2) + g * g * real(1 - AdamStep::kBeta2);
    const Real deviation = std::sqrt(exp_avg_sq[i]) * deviation_factor + real(AdamStep::kEpsilon);
    master[i] = master[i] * retained[i] - exp_avg[i] / deviation * step_size;
  }
}

template void adam_kernel(const AdamStep&, int64_t, const float*, const float*, float*, float*,
                          float*);
template void adam_kernel(const AdamStep&, int64_t, const double*, const double*, double*, double*,
                          double*);

}  // namespace reference
