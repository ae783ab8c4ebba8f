// How far two runs may differ: stated tolerances, the rules of `exact`, and the noise of `native`.
#pragma once

#include <algorithm>
#include <map>
#include <optional>
#include <set>
#include <string>

#include "harness/base/json.h"
#include "harness/checks/compare/closeness.h"
#include "harness/record/description.h"
#include "harness/record/metrics.h"

namespace fp8check {

constexpr double kExactLimit = 1e-9;
// A band is never narrower than the noise of fp32 sums.
constexpr double kNarrowestBand = 1e-5;
constexpr double kBandFactor = 3;

// The largest differences between a baseline and its perturbed runs, as shares of the largest
// value.
struct NoiseBand {
  std::map<std::string, double> metrics;  // pooled over steps
  std::map<std::string, double> roles;    // before the first update, pooled over tensors
  // Goldens do not keep the rest. By kind of tensor, the first gradients' L2 distance as a share of
  // their size, which is steadier than the largest difference, and their gain.
  std::map<std::string, double> distances;
  std::map<std::string, double> gains;
  double gain_spread = 1;  // of all gains, in units of their own standard errors
  std::map<std::string, double> evaluations;
  // Of those limits that further noise runs could narrow, the part that a case may use.
  double certain_part = 1;

  // False for a trainer that ignores `perturb`.
  bool moved() const;
};

// After the first update, rounding noise grows too unevenly for a band on tensors. Up to it, these
// roles have one.
bool has_noise_band(const Role& role);

class Limits {
 public:
  static Limits bitwise(Tolerances tolerances);
  static Limits exact(Tolerances tolerances);
  // Each name by its stated tolerance, else by the wider of the band and of the usual noise at this
  // closeness; with none of them, it must be equal.
  static Limits native(Tolerances tolerances, const NoiseBand* band,
                       std::optional<Closeness> closeness = std::nullopt);

  std::optional<Limit> stated(const std::string& name) const;
  // Absent for what is not compared.
  std::optional<Limit> for_metric(const std::string& name) const;
  std::optional<Limit> for_evaluation(const std::string& name) const;
  // `is_first`: no update has moved the weights yet.
  std::optional<Limit> for_tensor(const Role& role, bool is_first) const;
  // Null where first gradients are held to something else than noise.
  const Closeness* for_first_gradients() const;
  const NoiseBand* band() const { return band_ ? &*band_ : nullptr; }
  // Whether measuring the noise might widen these limits.
  bool is_provisional() const { return closeness_ && !band_; }
  // Whether FP8 bytes, amaxes and statistics are compared.
  bool is_strict() const { return mode_ == Mode::kBitwise || mode_ == Mode::kExact; }
  bool ignores_by_default() const { return ignores("default"); }
  bool is_bitwise() const { return mode_ == Mode::kBitwise; }
  bool ignores(const std::string& name) const { return tolerances_.ignores(name); }
  bool ignores(const Role& role) const { return ignores(role.name()); }

  std::string basis() const { return is_bitwise() ? "bitwise" : "tolerance"; }
  std::string description() const;
  // A line for a failure's message, where the limits themselves may be the cause.
  const std::string& hint() const { return hint_; }

 private:
  enum class Mode { kBitwise, kExact, kNative };

  Limits(Mode mode, Tolerances tolerances) : mode_(mode), tolerances_(std::move(tolerances)) {}
  std::optional<Limit> limit_of(const std::string& name,
                                std::map<std::string, double> NoiseBand::*noise, bool is_compared,
                                double usual) const;
  double usual_for_metric(const std::string& name) const;
  double usual_for_tensor(const Role& role) const;

  Mode mode_;
  Tolerances tolerances_;
  std::optional<NoiseBand> band_;
  std::optional<Closeness> closeness_;
  std::string hint_;
};

// The size against which a difference is measured. A tensor whose true value is 0, such as the key
// bias's gradient, holds only noise, so it is measured against the largest in its role.
inline double size_of(double own, double largest_in_role) {
  return std::max(own, 1e-3 * largest_in_role);
}

}  // namespace fp8check
