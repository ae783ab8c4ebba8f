// Stochastic gradient descent with momentum, as torch.optim.SGD.
#include "harness/checks/update/algorithm.h"

namespace fp8check {

UpdateRule sgd_rule(const OptimizerSettings& settings) {
  const double lr = settings.lr;
  const double decay = settings.get("weight_decay", 0);
  const double momentum = settings.get("momentum", 0);
  // The first gradient becomes the buffer whole.
  const double dampening = settings.count == 0 ? 0 : settings.get("dampening", 0);
  const double sign = settings.is_on("maximize") ? -1 : 1;
  const bool nesterov = settings.is_on("nesterov");

  const auto move = [=](double master, double grad, OptimizerState& state) {
    const double descent = sign * grad + decay * master;
    if (momentum == 0) return -lr * descent;
    double& buffer = state[0];
    buffer = momentum * buffer + (1 - dampening) * descent;
    return -lr * (nesterov ? descent + momentum * buffer : buffer);
  };
  return {momentum == 0 ? Strings() : Strings{"momentum"}, move};
}

}  // namespace fp8check
