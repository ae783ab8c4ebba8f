#include "harness/checks/compare/limits.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace fp8check {
namespace {

// What correct runs seldom pass, so that few of them need their noise measured.
struct UsualNoise {
  double loss;
  double grad_norm;
  double element;  // of a first gradient or activation, as a share of the largest
};
constexpr UsualNoise kWithoutCasts{2e-4, 4e-3, 0.03};
constexpr UsualNoise kWithCasts{3e-3, 0.1, 0.3};
constexpr double kReroutedElement = 0.6;
constexpr double kOneBf16Rounding = 0x1p-8;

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

Limits Limits::native(Tolerances tolerances, const NoiseBand* band,
                      std::optional<Closeness> closeness) {
  const bool loose = band != nullptr || closeness || !tolerances.stated.empty();
  Limits limits(loose ? Mode::kNative : Mode::kBitwise, std::move(tolerances));
  if (limits.tolerances_.covers_all() && loose) return limits;
  if (band != nullptr) limits.band_ = *band;
  limits.closeness_ = std::move(closeness);
  if (band != nullptr ? !band->moved() : !limits.closeness_) {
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
                                      bool is_compared, double usual) const {
  if (const std::optional<Limit> own = stated(name)) return own;
  if (ignores(name) || ignores_by_default() || !is_compared) return std::nullopt;
  if (const std::optional<Limit> others = stated("default")) return others;
  if (is_strict()) return Limit{.of_largest = is_bitwise() ? 0 : kExactLimit};
  if (!band_) return Limit{.of_largest = closeness_ ? usual : 0};
  const std::map<std::string, double>& measured = *band_.*noise;
  if (!measured.contains(name)) return std::nullopt;
  return Limit{.of_largest = std::max(kBandFactor * measured.at(name), usual)};
}

double Limits::usual_for_metric(const std::string& name) const {
  if (!closeness_) return kNarrowestBand;
  const UsualNoise& usual =
      closeness_->has_casts || closeness_->may_reroute ? kWithCasts : kWithoutCasts;
  return name == "loss" ? usual.loss : name == "grad_norm" ? usual.grad_norm : kNarrowestBand;
}

double Limits::usual_for_tensor(const Role& role) const {
  if (!closeness_) return kNarrowestBand;
  const bool is_rerouted = closeness_->may_reroute && !closeness_->took_routes;
  if (band_ && role.traits().per_microbatch && !is_rerouted) return kNarrowestBand;
  if (role == Role::kMaster) return kOneBf16Rounding;
  if (closeness_->kind != Closeness::Kind::kOtherOperands) return kWithoutCasts.element;
  if (is_rerouted) return kReroutedElement;
  return (closeness_->has_casts ? kWithCasts : kWithoutCasts).element;
}

std::optional<Limit> Limits::for_metric(const std::string& name) const {
  return limit_of(name, &NoiseBand::metrics, true, usual_for_metric(name));
}

std::optional<Limit> Limits::for_evaluation(const std::string& name) const {
  const std::optional<Limit> of_steps = for_metric(name);
  const std::optional<Limit> own =
      limit_of(name, &NoiseBand::evaluations, true, usual_for_metric(name));
  return !of_steps || (own && own->share() > of_steps->share()) ? own : of_steps;
}

std::optional<Limit> Limits::for_tensor(const Role& role, bool is_first) const {
  // No rounding touches an input.
  if (role == Role::kInput && !ignores(role)) return stated(role.name()).value_or(Limit{});
  return limit_of(role.name(), &NoiseBand::roles, is_strict() || (is_first && has_noise_band(role)),
                  usual_for_tensor(role));
}

const Closeness* Limits::for_first_gradients() const {
  return closeness_ && !stated("grad") && !ignores("grad") ? &*closeness_ : nullptr;
}

std::string Limits::description() const {
  if (is_bitwise()) return hint_;
  Strings parts;
  for (const auto& [name, limit] : tolerances_.stated) parts.push_back(limit_text(name, limit));
  if (mode_ == Mode::kExact) {
    parts.emplace_back("all else 1e-9");
    return "FP8 weights and scales bit for bit; " + join(parts, ", ");
  }
  std::string own = parts.empty() ? "" : "stated: " + join(parts, ", ");
  if (tolerances_.covers_all()) return own;
  const std::string before = own.empty() ? "" : own + "; all else ";
  if (!band_ && !closeness_) return before + "must be equal";
  if (!hint_.empty() && !closeness_) return before + "1e-5; " + hint_;
  parts.clear();
  std::set<std::string> metrics{"loss", "grad_norm"};
  if (band_) {
    for (const auto& [name, noise] : band_->metrics) metrics.insert(name);
  }
  for (const std::string& name : metrics) {
    const auto limit = for_metric(name);
    if (limit && !tolerances_.stated.contains(name)) parts.push_back(limit_text(name, *limit));
  }
  if (const auto limit = for_tensor(Role::kGrad, true);
      limit && !closeness_ && !tolerances_.stated.contains("grad")) {
    parts.push_back(limit_text("step-1 grad", *limit));
  }
  const char* source = band_ && band_->moved() ? "3 times the measured noise" : "the usual noise";
  return fmt::format("{}{}: {}", before, source, join(parts, ", "));
}

}  // namespace fp8check
