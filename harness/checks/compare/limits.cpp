#include "harness/checks/compare/limits.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace fp8check {
namespace {

constexpr double kExactLimit = 1e-9;
constexpr double kBandFactor = 3;

std::string limit_text(const std::string& name, const Limit& limit) {
  const std::string text = fmt::format("{} {:.2g}", name, limit.share());
  return limit.absolute > 0 ? fmt::format("{} + {:.2g} absolute", text, limit.absolute) : text;
}

}  // namespace

bool has_noise_band(const Role& role) {
  return role == Role::kMaster || role == Role::kGrad || role == Role::kActivation ||
         role == Role::kGradient;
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
  const bool loose = band != nullptr || !tolerances.stated.empty();
  Limits limits(loose ? Mode::kNative : Mode::kBitwise, std::move(tolerances));
  if (limits.tolerances_.covers_all() && loose) return limits;
  if (band != nullptr) limits.band_ = *band;
  if (band == nullptr || !band->moved()) {
    limits.hint_ = fmt::format("no noise could be measured{}: state a `tolerance` in the manifest",
                               band != nullptr ? ", since the trainer ignores `perturb`" : "");
  }
  return limits;
}

std::optional<Limit> Limits::stated(const std::string& name) const {
  const auto own = tolerances_.stated.find(metric_name(name));
  return own != tolerances_.stated.end() ? std::optional(own->second) : std::nullopt;
}

std::optional<Limit> Limits::limit_of(const std::string& name,
                                      std::map<std::string, double> NoiseBand::*noise,
                                      bool usual) const {
  if (const std::optional<Limit> own = stated(name)) return own;
  if (ignores(name) || ignores_by_default() || !usual) return std::nullopt;
  if (const std::optional<Limit> others = stated("default")) return others;
  if (is_strict()) return Limit{.of_largest = is_bitwise() ? 0 : kExactLimit};
  if (!band_) return Limit{};
  const std::map<std::string, double>& measured = *band_.*noise;
  if (!measured.contains(name)) return std::nullopt;
  return Limit{.of_largest = std::max(kBandFactor * measured.at(name), kNarrowestBand)};
}

std::optional<Limit> Limits::for_metric(const std::string& name) const {
  return limit_of(name, &NoiseBand::metrics, true);
}

std::optional<Limit> Limits::for_evaluation(const std::string& name) const {
  const std::optional<Limit> of_steps = for_metric(name);
  const std::optional<Limit> own = limit_of(name, &NoiseBand::evaluations, true);
  return !of_steps || (own && own->share() > of_steps->share()) ? own : of_steps;
}

std::optional<Limit> Limits::for_tensor(const Role& role, bool is_first) const {
  // No rounding touches an input.
  if (role == Role::kInput && !ignores(role)) return stated(role.name()).value_or(Limit{});
  return limit_of(role.name(), &NoiseBand::roles,
                  is_strict() || (is_first && has_noise_band(role)));
}

std::optional<double> Limits::for_first_gradient_distance(const std::string& name) const {
  if (!band_ || !band_->distances.contains(name) || stated("grad")) return std::nullopt;
  return kBandFactor * band_->distances.at(name);
}

std::string Limits::description() const {
  if (is_bitwise()) return hint_;
  Strings parts;
  for (const auto& [name, limit] : tolerances_.stated) parts.push_back(limit_text(name, limit));
  if (mode_ == Mode::kExact) {
    parts.emplace_back("all else 1e-9");
    return "FP8 weights and scales bit for bit; " + join(parts, ", ");
  }
  const std::string own = parts.empty() ? "" : "stated: " + join(parts, ", ");
  if (tolerances_.covers_all()) return own;
  const std::string before = own.empty() ? "" : own + "; all else ";
  if (!band_) return before + "must be equal";
  if (!hint_.empty()) return before + "1e-5; " + hint_;
  parts.clear();
  for (const auto& [name, noise] : band_->metrics) {
    const auto limit = for_metric(name);
    if (limit && !tolerances_.stated.contains(name)) parts.push_back(limit_text(name, *limit));
  }
  if (const auto limit = for_tensor(Role::kGrad, true);
      limit && !tolerances_.stated.contains("grad")) {
    parts.push_back(limit_text("step-1 grad", *limit));
  }
  return before + "3 times the measured noise: " + join(parts, ", ");
}

}  // namespace fp8check
