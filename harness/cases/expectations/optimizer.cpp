#include "harness/cases/expectations/optimizer.h"

#include <fmt/format.h>

#include <cmath>

#include "harness/cases/expectations/field_table.h"

namespace fp8check {
namespace {

double number_below(const Node& node, double above) {
  const double number = node.as_real();
  if (number >= 0 && number < above) return number;
  throw InputError(node.where, fmt::format("`{}` of `optimizer` cannot be {}", node.key, number),
                   above == 1 ? "use a number from 0 to below 1" : "use a number from 0 up");
}

void read_size(const Node& node, StatedOptimizer& stated) {
  stated.settings[node.key] = number_below(node, INFINITY);
}

void read_share(const Node& node, StatedOptimizer& stated) {
  stated.settings[node.key] = number_below(node, 1);
}

constexpr FieldRow<StatedOptimizer> kOptimizerFields[]{
    {"algorithm", [](const Node& node, auto& stated) { stated.algorithm = lower(node.scalar()); }},
    {"lr", read_size},
    {"beta1", read_share},
    {"beta2", read_share},
    {"eps", read_size},
    {"weight_decay", read_size},
    {"momentum", read_share},
    {"dampening", read_share},
    {"nesterov",
     [](const Node& node, auto& stated) { stated.settings[node.key] = node.as_switch() ? 1 : 0; }},
    {"decay",
     [](const Node& node, auto& stated) {
       stated.decays_vectors = choice_of(node, {"matrices", "all"}) == "all";
     }},
    {"clip", [](const Node& node, auto& stated) { stated.clip = number_below(node, INFINITY); }},
    {"also_changed", [](const Node& node, auto& stated) { stated.also_changed = node.scalars(); }},
    {"trains", [](const Node& node, auto& stated) { stated.trains = node.scalars(); }},
    {"matrices", [](const Node& node, auto& stated) { stated.matrices = node.scalars(); }},
    {"restart_after",
     [](const Node& node, auto& stated) { stated.restart_after = integer_of(node, 0); }},
};

}  // namespace

std::optional<StatedOptimizer> parse_optimizer(const Node& node) {
  std::optional<StatedOptimizer> stated;
  Problems problems;
  for (const Node& mapping : node.items()) {
    if (!stated) stated.emplace();
    read_fields<StatedOptimizer>(mapping, kOptimizerFields, "`optimizer`", *stated, problems);
  }
  problems.throw_if_any();
  for (const Node& mapping : node.items())
    stated->has_rule |= mapping.find("trains") == nullptr || mapping.entries().size() > 1;
  return stated;
}

}  // namespace fp8check
