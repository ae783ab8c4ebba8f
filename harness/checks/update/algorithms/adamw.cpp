// Adam with decoupled weight decay, as torch.optim.AdamW and TransformerEngine's FusedAdam.
#include <algorithm>
#include <cmath>

#include "harness/checks/update/algorithm.h"

namespace fp8check {

UpdateRule adamw_rule(const OptimizerSettings& settings) {
  const double lr = settings.lr;
  const double beta1 = settings.get("beta1", 0.9);
  const double beta2 = settings.get("beta2", 0.999);
  const double eps = settings.get("eps", 1e-8);
  const double decay = settings.get("weight_decay", 0);
  const double sign = settings.is_on("maximize") ? -1 : 1;
  const bool amsgrad = settings.is_on("amsgrad");
  const bool corrects = settings.get("bias_correction", 1) != 0;
  const auto updates = static_cast<double>(settings.count + 1);
  const double first_correction = corrects ? 1 - std::pow(beta1, updates) : 1;
  const double second_correction = corrects ? 1 - std::pow(beta2, updates) : 1;

  const auto move = [=](double master, double grad, OptimizerState& state) {
    auto& [mean, square, largest_square] = state;
    mean = beta1 * mean + (1 - beta1) * sign * grad;
    square = beta2 * square + (1 - beta2) * grad * grad;
    largest_square = amsgrad ? std::max(largest_square, square) : square;
    const double deviation = std::sqrt(largest_square / second_correction) + eps;
    return -lr * (decay * master + mean / first_correction / deviation);
  };
  Strings state{"adam_m", "adam_v"};
  if (amsgrad) state.emplace_back("adam_v_max");
  return {state, move, corrects, 1 / (1 - std::max(beta1, beta2))};
}

}  // namespace fp8check
