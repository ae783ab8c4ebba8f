// Adam whose weight decay is added to the gradient, as torch.optim.Adam.
#include "harness/checks/update/algorithm.h"

namespace fp8check {

UpdateRule adam_rule(const OptimizerSettings& settings) {
  std::map<std::string, double> plain = settings.values;
  plain.erase("weight_decay");
  plain.erase("maximize");
  UpdateRule rule = algorithm_named("adamw")->rule({plain, settings.lr, settings.count});
  const double decay = settings.get("weight_decay", 0);
  const double sign = settings.is_on("maximize") ? -1 : 1;
  rule.move = [decay, sign, undecayed = rule.move](double master, double grad,
                                                   OptimizerState& state) {
    return undecayed(master, sign * grad + decay * master, state);
  };
  return rule;
}

}  // namespace fp8check
