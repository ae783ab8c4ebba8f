#include "harness/checks/compare/limits.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "harness/record/fields.h"

namespace fp8check {
namespace {

constexpr double kExactLimit = 1e-9;
constexpr double kBandFactor = 3;

double tolerance_field(const Fields& fields, const char* name) {
  if (!fields.has(name)) return 0;
  const Json& value = fields.at(name);
  const std::string text = value.is_string() ? value.get<std::string>() : "";
  const double number = text.ends_with('%')
                            ? fields.number_in(text.substr(0, text.size() - 1), name) / 100
                            : fields.number(name);
  if (!(number >= 0) || !std::isfinite(number)) {
    fields.refuse(fmt::format("the tolerance `{}` cannot be {}", name, number),
                  "use a number from 0 up");
  }
  return number;
}

void add_tolerances(const Json& mapping, const Location& where, Tolerances& tolerances) {
  const Fields fields(mapping, "`tolerance`", where, "docs/checks.md");
  for (const auto& [written, value] : mapping.get_ref<const Json::object_t&>()) {
    const std::string name = metric_name(written);
    if (value.is_null()) continue;
    tolerances.stated.erase(name);  // a later mapping replaces an earlier one's entry
    tolerances.ignored.erase(name);
    if (name == "bitwise") {
      tolerances.repeatable = fields.is_on(written.c_str());
    } else if (value.is_string() && lower(value.get<std::string>()) == "ignore") {
      tolerances.ignored.insert(name);
    } else if (value.is_object()) {
      const Fields pair(value, "a tolerance", where, "docs/checks.md");
      pair.allow_only({"rtol", "atol"});
      tolerances.stated[name] = {tolerance_field(pair, "rtol"), tolerance_field(pair, "atol")};
    } else {
      tolerances.stated[name] = {tolerance_field(fields, written.c_str())};
    }
  }
}

std::string limit_text(const std::string& name, const Limit& limit) {
  const std::string text = fmt::format("{} {:.2g}", name, limit.share());
  return limit.absolute > 0 ? fmt::format("{} + {:.2g} absolute", text, limit.absolute) : text;
}

}  // namespace

Tolerances::Tolerances(const Json& tolerance, const Location& where) {
  if (tolerance.is_array()) {
    for (const Json& mapping : tolerance) add_tolerances(mapping, where, *this);
  } else if (tolerance.is_primitive() && !tolerance.is_null()) {
    add_tolerances({{"default", tolerance}}, where, *this);
  } else if (!tolerance.is_null()) {
    add_tolerances(tolerance, where, *this);
  }
}

bool NoiseBand::moved() const {
  const auto positive = [](const auto& entry) { return entry.second > 0; };
  return std::any_of(metrics.begin(), metrics.end(), positive) ||
         std::any_of(roles.begin(), roles.end(), positive);
}

Limits Limits::bitwise(Tolerances tolerances) {
  // The entries stay, since they exempt their names from `default: ignore`.
  for (auto& [name, limit] : tolerances.stated) limit = {};
  return {Mode::kBitwise, std::move(tolerances)};
}

Limits Limits::exact(Tolerances tolerances) {
  return {Mode::kExact, std::move(tolerances)};
}

Limits Limits::native(Tolerances tolerances, const NoiseBand* band) {
  if (!tolerances.stated.empty()) return {Mode::kStated, std::move(tolerances)};
  Limits limits(band != nullptr ? Mode::kBand : Mode::kBitwise, std::move(tolerances));
  if (band != nullptr) limits.band_ = *band;
  if (!limits.band_.moved()) {
    limits.hint_ = fmt::format("no noise could be measured{}: state a `tolerance` in the manifest",
                               band != nullptr ? ", since the trainer ignores `perturb`" : "");
  }
  return limits;
}

std::optional<Limit> Limits::limit_of(const std::string& name,
                                      const std::map<std::string, double>& noise,
                                      bool usual) const {
  const std::map<std::string, Limit>& stated = tolerances_.stated;
  if (const auto own = stated.find(metric_name(name)); own != stated.end()) return own->second;
  if (ignores(name) || ignores("default") || !usual) return std::nullopt;
  if (stated.contains("default")) return stated.at("default");
  if (is_strict()) return Limit{.of_largest = is_bitwise() ? 0 : kExactLimit};
  if (mode_ == Mode::kStated || !noise.contains(name)) return std::nullopt;
  return Limit{.of_largest = std::max(kBandFactor * noise.at(name), kNarrowestBand)};
}

std::optional<Limit> Limits::for_metric(const std::string& name) const {
  return limit_of(name, band_.metrics, true);
}

// After the first update, rounding noise in `native` grows too unevenly for a band on tensors.
std::optional<Limit> Limits::for_tensor(const Role& role, int step) const {
  return limit_of(role.name(), band_.roles,
                  is_strict() || (step == 1 && (role == Role::kGrad || role == Role::kMaster)));
}

std::optional<double> Limits::for_distance(const std::string& name, const Role& role,
                                           int step) const {
  if (role != Role::kGrad || step != 1 || !band_.distances.contains(name)) return std::nullopt;
  return kBandFactor * band_.distances.at(name);
}

std::string Limits::description() const {
  if (is_bitwise()) return hint_;
  Strings parts;
  for (const auto& [name, limit] : tolerances_.stated) parts.push_back(limit_text(name, limit));
  if (mode_ == Mode::kStated) return "stated: " + join(parts, ", ");
  if (mode_ == Mode::kExact) {
    parts.emplace_back("all else 1e-9");
    return "FP8 weights and scales bit for bit; " + join(parts, ", ");
  }
  for (const auto& [name, noise] : band_.metrics) {
    if (const auto limit = for_metric(name)) parts.push_back(limit_text(name, *limit));
  }
  if (const auto limit = for_tensor(Role::kGrad, 1))
    parts.push_back(limit_text("step-1 grad", *limit));
  return hint_.empty() ? "3 times the measured noise: " + join(parts, ", ") : "1e-5; " + hint_;
}

}  // namespace fp8check
