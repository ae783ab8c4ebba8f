// How far two runs may differ: stated tolerances, measured noise, and the rules of `exact`.
#pragma once

#include <algorithm>
#include <map>
#include <optional>
#include <set>
#include <string>

#include "harness/base/json.h"
#include "harness/record/description.h"
#include "harness/record/metrics.h"

namespace fp8check {

// A band is never narrower than the noise of fp32 sums.
constexpr double kNarrowestBand = 1e-5;

// The largest differences between a baseline and its perturbed runs, as shares of the largest
// value.
struct NoiseBand {
  std::map<std::string, double> metrics;  // pooled over steps
  std::map<std::string, double> roles;    // before the first update, pooled over tensors
  // The L2 distance of each first gradient, absolute. It is steadier than the largest difference,
  // so it gives a narrower band. Goldens do not keep it.
  std::map<std::string, double> distances;

  std::map<std::string, double> evaluations;  // nor these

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
  // Each name by its stated tolerance, else by the band; with neither, it must be equal.
  static Limits native(Tolerances tolerances, const NoiseBand* band);

  std::optional<Limit> stated(const std::string& name) const;
  // Absent for what is not compared.
  std::optional<Limit> for_metric(const std::string& name) const;
  std::optional<Limit> for_evaluation(const std::string& name) const;
  // `is_first`: no update has moved the weights yet.
  std::optional<Limit> for_tensor(const Role& role, bool is_first) const;
  std::optional<double> for_first_gradient_distance(const std::string& name) const;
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
                                std::map<std::string, double> NoiseBand::*noise, bool usual) const;

  Mode mode_;
  Tolerances tolerances_;
  std::optional<NoiseBand> band_;
  std::string hint_;
};

// The size against which a difference is measured. A tensor whose true value is 0, such as the key
// bias's gradient, holds only noise, so it is measured against the largest in its role.
inline double size_of(double own, double largest_in_role) {
  return std::max(own, 1e-3 * largest_in_role);
}

}  // namespace fp8check
