#include "harness/checks/update/optimizer.h"

#include <fmt/format.h>

#include <cmath>

#include "harness/record/fields.h"

namespace fp8check {

Optimizer::Optimizer(const Json& json, const Location& where) {
  const Fields fields(json, "`optimizer`", where, "docs/checks.md");
  fields.allow_only(
      {"lr", "beta1", "beta2", "eps", "weight_decay", "decay", "clip", "restart_after"});
  const auto number = [&](const char* name, std::optional<double> otherwise, double above) {
    const double value = otherwise && !fields.has(name) ? *otherwise : fields.number(name);
    if (!(value >= 0 && value < above)) {
      fields.refuse(fmt::format("`{}` of `optimizer` cannot be {}", name, value),
                    above == 1 ? "use a number from 0 to below 1" : "use a number from 0 up");
    }
    return value;
  };
  lr = number("lr", std::nullopt, INFINITY);
  beta1 = number("beta1", 0.9, 1);
  beta2 = number("beta2", 0.999, 1);
  eps = number("eps", 1e-8, INFINITY);
  weight_decay = number("weight_decay", 0, INFINITY);
  decays_vectors = fields.has("decay") && fields.choice("decay", {"matrices", "all"}) == "all";
  clip = number("clip", 0, INFINITY);
  restart_after =
      fields.has("restart_after") ? static_cast<int>(fields.integer("restart_after", 0)) : 0;
}

}  // namespace fp8check
