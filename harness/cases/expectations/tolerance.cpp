#include "harness/cases/expectations/tolerance.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

namespace fp8check {
namespace {

double tolerance_number(const Node& node) {
  Node digits = node;
  digits.text = trim(node.scalar());
  const bool in_percent = digits.text.ends_with('%');
  if (in_percent) digits.text.pop_back();
  const double number = digits.as_real() / (in_percent ? 100 : 1);
  if (number < 0) {
    throw InputError(node.where, fmt::format("a tolerance cannot be {}", node.text),
                     "use a number from 0 up");
  }
  return number;
}

// From 1 on, a value of 0 would pass for any other.
double relative_tolerance(const Node& node, const std::string& name) {
  const double share = tolerance_number(node);
  const double useless = name == "loss" || name == "default" ? kUselessLossLimit : 1;
  if (share < useless) return share;
  const std::string text(trim(node.text));
  const bool meant_percent = !text.ends_with('%') && share >= 1 && share < 100 * useless;
  throw InputError(node.where,
                   fmt::format("a relative tolerance of {} allows {:g}%, and so can tell nothing",
                               text, 100 * share),
                   meant_percent
                       ? fmt::format("for {0}%, write `{0}%` or `{1:g}`", text, share / 100)
                       : fmt::format("use less than {:g}%", 100 * useless));
}

void add_tolerance(const std::string& name, const Node& node, Tolerances& tolerances) {
  if (node.is_null()) return;
  tolerances.stated.erase(name);  // a later mapping replaces an earlier one's entry
  tolerances.ignored.erase(name);
  if (name == "bitwise") {
    tolerances.repeatable = node.as_switch();
  } else if (node.is_map()) {
    node.allow_only({"rtol", "atol"}, "a tolerance");
    Limit& limit = tolerances.stated[name];
    if (const Node* rtol = node.find("rtol")) limit.of_value = relative_tolerance(*rtol, name);
    if (const Node* atol = node.find("atol")) limit.absolute = tolerance_number(*atol);
  } else if (lower(trim(node.scalar())) == "ignore") {
    tolerances.ignored.insert(name);
  } else {
    tolerances.stated[name] = {relative_tolerance(node, name)};
  }
}

}  // namespace

bool Tolerances::ignores(const std::string& name) const {
  return ignored.contains(metric_name(name));
}

Tolerances parse_tolerances(const Node& node) {
  Tolerances tolerances;
  if (node.is_scalar()) {
    add_tolerance("default", node, tolerances);
    return tolerances;
  }
  Problems problems;
  for (const Node& mapping : node.items()) {
    for (const Node& entry : mapping.entries()) {
      problems.attempt([&] { add_tolerance(metric_name(entry.key), entry, tolerances); });
    }
  }
  problems.throw_if_any();
  return tolerances;
}

std::string metric_name(std::string_view theirs) {
  constexpr std::array<std::string_view, 3> kLossNames{"lm_loss", "loss_metrics/global_avg_loss",
                                                       "reduced_train_loss"};
  std::string name = lower(trim(theirs));
  std::replace_if(
      name.begin(), name.end(), [](char c) { return c == ' ' || c == '-'; }, '_');
  return is_in(name, kLossNames) ? "loss" : name;
}

}  // namespace fp8check
