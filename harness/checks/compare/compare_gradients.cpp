// The part of a Comparison for the first gradients of `native`, which no update has made noisier.
// Each is held to a distance, and each of its shards to a gain.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "harness/checks/compare/comparison.h"
#include "harness/checks/compare/gradient_fit.h"

namespace fp8check {
namespace {

// Distances, as shares of a gradient's size.
constexpr double kOrderOfSums = 5e-3;
constexpr double kOrderOf16BitSums = 0.015;
constexpr double kUsualWithoutCasts = 0.02;
constexpr double kUsualWithCasts = 0.2;
// No kind of tensor is this many times noisier than all others.
constexpr double kStandsOut = 4;

// A token that goes to another expert can change those two by a large share.
constexpr double kReroutedExpert = 0.5;

constexpr double kStandardErrors = 5;
// Values that are nearly equal, such as the loss's gradients at the labels, all round one way.
constexpr double kRoundedConstant = 0x1p-8;
constexpr double kRoundedSum = 1e-3;
// Where a few tokens make most of a gradient, their noise is a factor, of up to this many limits.
constexpr double kBeyondDoubt = 3;
// A shard of fewer rows may be one token's work, and shows no scatter that would say so.
constexpr double kEnoughRows = 4;

struct Pair {
  TensorKey key;
  const Tensor* ours;
  const Tensor* theirs;
  std::string kind;
  GradientFit fit;
  double distance;  // as a share of its size
  bool is_faint;    // it may be nothing but noise, as the key bias's is

  bool is_matrix() const { return theirs->shape.size() > 1 && !is_faint; }
  bool is_expert() const { return is_routed_expert(key.name); }
};

class GradientLimits {
 public:
  GradientLimits(const Closeness& closeness, const NoiseBand* band, const std::vector<Pair>& pairs)
      : closeness_(closeness), band_(band) {
    std::vector<double> noises;
    for (const Pair& pair : pairs) {
      if (pair.is_faint) continue;
      if (pair.is_matrix()) noises.push_back(pair.fit.noise);
      if (pair.is_expert() && is(Closeness::Kind::kOtherOperands) && !closeness.took_routes)
        experts_.push_back(pair.distance);
      Peak& peak = peaks_[pair.kind];
      peak.distance = std::max(peak.distance, pair.distance);
      if (noise_of(pair) > 0) peak.excess = std::max(peak.excess, pair.distance / noise_of(pair));
    }
    std::ranges::sort(experts_);
    std::ranges::sort(noises);
    if (!noises.empty()) median_noise_ = noises[noises.size() / 2];
    if (experts_.empty() && !closeness.has_casts) measure_routers(pairs);
  }

  // Whether no measured noise would widen the distance.
  bool is_final(const Pair& pair) const {
    // Moved weights would measure mostly the rerouting that `took_routes` has ruled out.
    const bool is_calm =
        is(Closeness::Kind::kSameForward) || (closeness_.took_routes && !closeness_.has_casts);
    return is(Closeness::Kind::kSameOperands) || (is_calm && pair.is_matrix() && peaks_.size() > 1);
  }

  double distance(const Pair& pair) const {
    const double sums = closeness_.sums_in_16_bits ? kOrderOf16BitSums : kOrderOfSums;
    if (is(Closeness::Kind::kSameOperands)) return sums;
    if (routers_.contains(pair.key))
      return std::max(kUsualWithoutCasts, kStandsOut * routers_.at(pair.key));
    const Peak others = peak_beside(pair.kind);
    const double by_others = std::max(kUsualWithoutCasts, kStandsOut * others.distance);
    if (is_final(pair)) return by_others;
    const double usual = closeness_.has_casts ? kUsualWithCasts : kUsualWithoutCasts;
    const double unmeasured = std::max(std::min(usual, by_others), by_rerouting(pair));
    if (noise_of(pair) == 0) return unmeasured;
    const double stands_out = kStandsOut * others.excess * band_->certain_part;
    return std::max(unmeasured, noise_of(pair) * std::min(kBandFactor, stands_out));
  }

  // Noise on one side alone adds half its square to the norm. What underflows is lost from it, and
  // so is a token that goes to another expert.
  double gain(const Pair& pair, const GradientFit& fit) const {
    const double spread = band_ != nullptr ? band_->gain_spread : 1;
    const double lost = pair.is_expert() && !experts_.empty() ? 1
                        : closeness_.underflows_apart         ? 0.5
                                                              : fit.noise / 2;
    const double least = is(Closeness::Kind::kSameOperands) ? kRoundedSum : kRoundedConstant;
    // An expert may have a single token, all of whose noise is then a factor.
    const double of_one_token = pair.is_expert() && !experts_.empty() ? experts_.back() : 0;
    const double own = std::hypot(least, kStandardErrors * spread * fit.gain_error, of_one_token);
    if (noise_of(pair) == 0) return own + lost * fit.noise;
    // Gains were measured at the noise of moved weights, which may be far more than this run has.
    const double measured = band_->gains.at(pair.kind) *
                            std::min(1.0, band_->certain_part * fit.noise / noise_of(pair));
    return std::max(own, kBandFactor * measured) + lost * fit.noise;
  }

  double gain_of_shard(const Pair& pair, const GradientFit& fit) const {
    const bool is_thin = pair.is_matrix() && fit.rows < kEnoughRows;
    return std::max(gain(pair, fit), is_thin ? 2 * median_noise_ : 0);
  }

  std::string reason() const {
    if (!is(Closeness::Kind::kOtherOperands)) return ", since " + closeness_.why;
    return closeness_.took_routes ? ", since the baseline took this run's routes" : "";
  }

  std::string title() const {
    if (is(Closeness::Kind::kSameOperands)) return "the same operands";
    return is(Closeness::Kind::kSameForward) ? "the same forward pass" : "other operands";
  }

 private:
  struct Peak {
    double distance = 0;
    double excess = 0;  // distance over measured noise
  };

  bool is(Closeness::Kind kind) const { return closeness_.kind == kind; }

  // A router has the input and the output gradient of its experts, and so their noise. Its own
  // fault reaches the layers before it, so those cannot tell.
  void measure_routers(const std::vector<Pair>& pairs) {
    for (const Pair& router : pairs) {
      const size_t end = router.key.name.rfind(".router.weight");
      if (end == std::string::npos || router.is_faint) continue;
      for (const Pair& pair : pairs) {
        if (pair.is_expert() && pair.is_matrix() &&
            pair.key.name.starts_with(router.key.name.substr(0, end + 1))) {
          routers_[router.key] = std::max(routers_[router.key], pair.distance);
        }
      }
    }
  }

  double noise_of(const Pair& pair) const {
    if (band_ == nullptr) return 0;
    const auto found = band_->distances.find(pair.kind);
    return found != band_->distances.end() ? found->second : 0;
  }

  // Few tokens change their expert, so most experts stay much closer than those that they touch.
  double by_rerouting(const Pair& pair) const {
    if (experts_.empty()) return 0;
    if (!pair.is_expert()) return std::min(kStandsOut * experts_.back(), kReroutedExpert);
    return pair.distance > 2 * experts_[experts_.size() / 4] ? kReroutedExpert : 0;
  }

  Peak peak_beside(const std::string& own) const {
    if (peaks_.size() < 2) return {INFINITY, INFINITY};
    Peak highest;
    for (const auto& [kind, peak] : peaks_) {
      if (kind == own) continue;
      highest = {std::max(highest.distance, peak.distance), std::max(highest.excess, peak.excess)};
    }
    return highest;
  }

  const Closeness& closeness_;
  const NoiseBand* band_;
  std::map<std::string, Peak> peaks_;    // by kind
  std::map<TensorKey, double> routers_;  // the largest distance of each one's experts
  std::vector<double> experts_;          // their distances, ascending, where tokens may be rerouted
  double median_noise_ = 0;              // of the matrices
};

// The whole first, and then each shard of a tensor that has several.
std::vector<std::pair<const Piece*, GradientFit>> fits_of(const Pair& pair) {
  std::vector<std::pair<const Piece*, GradientFit>> fits{{nullptr, pair.fit}};
  for (const size_t index : pair.ours->distinct) {
    const Piece& piece = pair.ours->pieces[index];
    if (piece.place.count < kEnoughElements || piece.place.count == pair.ours->count()) continue;
    const GradientFit fit = fit_gradient(*pair.ours, *pair.theirs, piece.place);
    if (fit.their_norm > 1e-3 * pair.fit.their_norm) fits.emplace_back(&piece, fit);
  }
  return fits;
}

// The one matrix, if any, whose gain lies far from all the others', and their median gain.
std::pair<const Pair*, double> lone_gain(const std::vector<Pair>& pairs) {
  constexpr size_t kFewestMatrices = 8;
  constexpr double kFarther = 3;
  std::vector<const Pair*> matrices;
  for (const Pair& pair : pairs) {
    if (pair.is_matrix()) matrices.push_back(&pair);
  }
  if (matrices.size() < kFewestMatrices) return {};
  std::ranges::sort(matrices, {}, [](const Pair* pair) { return pair->fit.gain; });
  const double median = matrices[matrices.size() / 2]->fit.gain;
  const auto apart = [&](const Pair* pair) { return std::abs(pair->fit.gain - median); };
  std::ranges::sort(matrices, std::greater(), apart);
  if (apart(matrices[0]) <= kFarther * apart(matrices[1])) return {};
  return {matrices[0], median};
}

// Whether the redraws have, on average, half of a gain that passed its limit. Noise has none of it.
bool recurs(const std::vector<Redraw>& redraws, const Pair& pair, const Piece* shard, double gain,
            double limit) {
  double sum = 0;
  for (const Redraw& redraw : redraws) {
    const Tensor* ours = redraw.ours->whole_tensor(pair.key);
    const Tensor* theirs = redraw.theirs->whole_tensor(pair.key);
    const Extents& shape = pair.ours->shape;
    if (ours == nullptr || theirs == nullptr || ours->shape != shape || theirs->shape != shape)
      return true;
    sum +=
        fit_gradient(*ours, *theirs, shard != nullptr ? shard->place : Region::whole(shape)).gain;
  }
  return !(std::copysign(1, gain) * sum < static_cast<double>(redraws.size()) * limit / 2);
}

int rank_of_worst(const Pair& pair) {
  return TensorReader(*pair.ours).rank_at(value_difference(*pair.ours, *pair.theirs, 0).at);
}

}  // namespace

void Comparison::first_gradients(const Record& ours, const Record& theirs) {
  const Closeness* closeness = limits_.for_first_gradients();
  if (closeness == nullptr) return;
  const FirstGradients first(theirs);
  std::vector<Pair> pairs;
  for (const auto& [key, other] : first.all) {
    const Tensor* own = ours.whole_tensor(key);
    if (own == nullptr || own->shape != other->shape || other->count() < kEnoughElements ||
        !std::isfinite(own->norm + other->norm) || !(first.largest_norm > 0) ||
        !is_comparable(key, ours, theirs)) {
      continue;
    }
    const GradientFit fit = fit_gradient(*own, *other, Region::whole(other->shape));
    const double size = first.size_of(key, *other);
    pairs.push_back(
        {key, own, other, kind_of(key.name), fit, fit.distance / size, size > other->norm});
  }
  if (pairs.empty()) return;

  const GradientLimits limits(*closeness, limits_.band(), pairs);
  const auto [lone, median_gain] = lone_gain(pairs);
  const GradientLimits unmeasured(*closeness, nullptr, pairs);
  std::vector<double> distances;
  std::vector<double> gains;
  std::set<std::string> by_chance;
  for (const Pair& pair : pairs) {
    distances.push_back(limits.distance(pair));
    if (pair.distance > distances.back()) {
      is_certain_ |= limits.is_final(pair);
      fail_gradient(
          pair.key, rank_of_worst(pair), pair.distance, distances.back(),
          fmt::format("`grad` is {:.2g} of its norm away from the {}'s, where {:.2g} is allowed{}\n"
                      "the norm is {:.4g} times the {}'s",
                      pair.distance, other_, distances.back(), limits.reason(),
                      pair.fit.our_norm / pair.fit.their_norm, other_));
      continue;
    }
    if (pair.is_faint) continue;
    const bool is_alone =
        &pair == lone && std::abs(pair.fit.gain - median_gain) > unmeasured.gain(pair, pair.fit);
    const GradientLimits& held_to = is_alone ? unmeasured : limits;
    gains.push_back(held_to.gain(pair, pair.fit));
    if (const double whole = pair.ours->whole_norm() / pair.theirs->whole_norm();
        pair.ours->excerpt_of && std::abs(whole - 1) > gains.back()) {
      fail_gradient(
          pair.key, rank_of_worst(pair), std::abs(whole - 1), gains.back(),
          fmt::format("`grad` is {:.4g} times the {}'s, where noise could change it by {:.2g}",
                      whole, other_, gains.back()));
      continue;
    }
    for (const auto& [piece, fit] : fits_of(pair)) {
      const double limit = piece != nullptr ? held_to.gain_of_shard(pair, fit) : gains.back();
      if (std::abs(fit.gain) <= limit) continue;
      if (closeness->kind != Closeness::Kind::kSameOperands &&
          std::abs(fit.gain) < kBeyondDoubt * limit) {
        if (!recurs(redraws_, pair, piece, fit.gain, limit)) {
          by_chance.insert(pair.key.name);
          continue;
        }
        doubtful_gains_.insert(pair.key.name);
      }
      fail_gradient(
          pair.key, piece != nullptr ? piece->rank : rank_of_worst(pair), std::abs(fit.gain), limit,
          fmt::format("{}`grad` is {:.4g} times the {}'s, where noise could change it by {:.2g}\n"
                      "what the factor leaves unexplained is {:.2g} of its norm",
                      piece != nullptr ? "this rank's shard of " : "",
                      fit.our_norm / fit.their_norm, other_, limit, fit.noise));
      break;
    }
  }
  gradient_limits_ = fmt::format("{}: first gradients within {:.2g} of their norm", limits.title(),
                                 std::ranges::max(distances));
  if (gains.empty()) return;
  std::ranges::sort(gains);
  gradient_limits_ += fmt::format(", and their gains within {:.2g} (the median; at most {:.2g})",
                                  gains[gains.size() / 2], gains.back());
  if (!by_chance.empty()) {
    gradient_limits_ += fmt::format(", but for {}, where {} more runs showed that to be noise",
                                    fmt::join(by_chance, ", "), redraws_.size());
  }
}

bool Comparison::wants_redraws() const {
  return redraws_.empty() && !findings_.empty() &&
         std::ranges::all_of(findings_.failures(), [&](const Failure& failure) {
           return failure.role == "grad" && doubtful_gains_.contains(failure.tensor);
         });
}

void Comparison::fail_gradient(const TensorKey& key, int rank, double error, double limit,
                               const std::string& message) {
  failed_gradients_.insert(key);
  plot(key, error, limit);
  findings_.add(key, rank, is_certain_ ? message : with_hint(message));
}

}  // namespace fp8check
