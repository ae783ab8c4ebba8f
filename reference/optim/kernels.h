#pragma once

#include <cstdint>

namespace reference {

// The constants of one AdamW step.
struct AdamStep {
  static constexpr double kBeta1 = 0.9;
  static constexpr double kBeta2 = 0.95;
  static constexpr double kEpsilon = 1e-8;

  double clip;              // multiplies the gradient
  double step_size;         // lr / (1 - beta1^step)
  double deviation_factor;  // 1 / sqrt(1 - beta2^step)
};

// The CPU's loop for optim/adamw.h; `Real` is float or double. `retained` is 1 - lr * decay.
template <typename Real>
void adam_kernel(const AdamStep& step, int64_t size, const Real* grad, const Real* retained,
                 Real* master, Real* exp_avg, Real* exp_avg_sq);

}  // namespace reference
