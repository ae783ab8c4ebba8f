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

std::optional<Limit> Limits::limit_of(const std::string& name,
                                      std::map<std::string, double> NoiseBand::*noise,
                                      bool usual) const {
  const std::map<std::string, Limit>& stated = tolerances_.stated;
  if (const auto own = stated.find(metric_name(name)); own != stated.end()) return own->second;
  if (ignores(name) || ignores("default") || !usual) return std::nullopt;
  if (stated.contains("default")) return stated.at("default");
  if (is_strict()) return Limit{.of_largest = is_bitwise() ? 0 : kExactLimit};
  if (!band_) return Limit{};
  const std::map<std::string, double>& measured = *band_.*noise;
  if (!measured.contains(name)) return std::nullopt;
  return Limit{.of_largest = std::max(kBandFactor * measured.at(name), kNarrowestBand)};
}

std::optional<Limit> Limits::for_metric(const std::string& name) const {
  return limit_of(name, &NoiseBand::metrics, true);
}

// After the first update, rounding noise in `native` grows too unevenly for a band on tensors.
std::optional<Limit> Limits::for_tensor(const Role& role, int step) const {
  return limit_of(role.name(), &NoiseBand::roles,
                  is_strict() || (step == 1 && (role == Role::kGrad || role == Role::kMaster)));
}

std::optional<double> Limits::for_distance(const std::string& name, const Role& role,
                                           int step) const {
  if (role != Role::kGrad || step != 1 || !band_ || !band_->distances.contains(name) ||
      tolerances_.stated.contains("grad"))
    return std::nullopt;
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
  const std::string stated = parts.empty() ? "" : "stated: " + join(parts, ", ");
  if (tolerances_.covers_all()) return stated;
  const std::string before = stated.empty() ? "" : stated + "; all else ";
  if (!band_) return before + "must be equal";
  if (!hint_.empty()) return before + "1e-5; " + hint_;
  parts.clear();
  for (const auto& [name, noise] : band_->metrics) {
    const auto limit = for_metric(name);
    if (limit && !tolerances_.stated.contains(name)) parts.push_back(limit_text(name, *limit));
  }
  if (const auto limit = for_tensor(Role::kGrad, 1);
      limit && !tolerances_.stated.contains("grad")) {
    parts.push_back(limit_text("step-1 grad", *limit));
  }
  return before + "3 times the measured noise: " + join(parts, ", ");
}

}  // namespace fp8check
