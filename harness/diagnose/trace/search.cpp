#include "harness/diagnose/trace/search.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "harness/checks/compare/difference.h"
#include "harness/diagnose/trace/alignment.h"

namespace fp8check {
namespace {

using Site = FirstOperator::Site;

// In `native`: how many times the measured noise is wrong, and the least noise that is assumed.
constexpr double kNoiseMargin = 3;
constexpr double kHalfBf16Ulp = 0x1p-9;
// Rows that have nothing to do with each other are further apart than this, and noise is nearer.
constexpr double kUnrelated = 0.4;

struct NoiseLevel {
  double distance = 0;
  double gain = 0;
};

// Rounding noise is nearly orthogonal to the values, so it hardly changes their size.
bool has_wrong_gain(const Gap& gap, const NoiseLevel& noise) {
  const double rest = std::sqrt(std::max(0.0, gap.distance * gap.distance - gap.gain * gap.gain));
  const double by_chance = rest * std::max(0.1, 6 / std::sqrt(static_cast<double>(gap.count)));
  return std::abs(gap.gain) >
         std::max(kNoiseMargin * noise.gain, rest * rest + by_chance + 2 * kHalfBf16Ulp);
}

std::string quoted_module(const std::string& module) {
  return module.empty() ? "the model" : "`" + module + "`";
}

// "the output of `layers.0.fc1`"
std::string port_text(const PortKey& key) {
  constexpr std::array kNames{"input", "output", "output's gradient", "input's gradient"};
  return fmt::format("the {}{}{} of {}", key.recomputed ? "recomputed " : "",
                     kNames.at(static_cast<size_t>(key.port)),
                     key.index > 0 ? fmt::format(" (tensor {})", key.index + 1) : "",
                     quoted_module(key.module));
}

// "file:line", with the file as the user would type it.
std::string source_line(const std::string& place) {
  const size_t colon = place.rfind(':');
  return colon == std::string::npos ? place
                                    : display_path(place.substr(0, colon)) + place.substr(colon);
}

class OperatorFinder {
 public:
  explicit OperatorFinder(const OperatorSearch& search) : search_(search) {
    std::set<std::string> cut = search.ours.trace.cut_modules();
    cut.merge(search.theirs.trace.cut_modules());
    for (const auto& [key, port] : search.ours.trace.ports) {
      modules_.insert(key.module);
      const TracedPort* other = counterpart(key, search.theirs.trace);
      if (other != nullptr && !cut.contains(key.module)) flow_.push_back({key, &port, other});
    }
    std::ranges::stable_sort(flow_, {}, [](const Station& station) {
      return std::pair(station.is_backward(), station.ours->time);
    });
    // Where ranks average gradients later, all of the backward pass is a whole factor larger.
    const auto seed =
        std::ranges::find_if(flow_, [](const Station& s) { return s.key.is_gradient(); });
    if (seed != flow_.end()) factor_ = round_factor(size_ratio(*seed->ours, *seed->theirs));
  }

  std::optional<FirstOperator> find() {
    std::optional<size_t> faint;
    for (size_t i = 0; i < flow_.size(); ++i) {
      if (measured(i).state != State::kWrong || is_harmless(i)) continue;
      if (!is_faint(flow_[i])) return blame_station(i);
      faint = faint.value_or(i);
    }
    if (faint) return blame_station(*faint);
    const auto compared = std::ranges::count_if(
        flow_, [](const Station& station) { return station.state != State::kUnaligned; });
    if (compared == 0) return std::nullopt;
    const std::optional<size_t> sudden = first_sudden_rise();
    if (std::optional<FirstOperator> weight = blame_weight(sudden.has_value())) return weight;
    if (sudden) {
      FirstOperator found = blame_station(*sudden);
      found.lines.emplace_back("rounding could do that much, but all before it agrees far better");
      return found;
    }
    FirstOperator found = result(Site::kNone, "", "");
    found.lines = {fmt::format("no module: all {} that were traced agree with the {}'s{}",
                               counted(compared, "tensor"), search_.other,
                               search_.noise != nullptr ? ", within rounding noise" : "")};
    return found;
  }

 private:
  // A partial sum is right once neighbouring ranks' pieces are added up.
  enum class State : uint8_t { kUnmeasured, kUnaligned, kRight, kPartial, kWrong };

  // One port, at its place in the step.
  struct Station {
    PortKey key;
    const TracedPort* ours = nullptr;
    const TracedPort* theirs = nullptr;
    State state = State::kUnmeasured;
    Gap gap;  // of the worst piece
    NoiseLevel noise;
    std::set<int> wrong_ranks;

    bool is_backward() const { return key.is_gradient() || key.recomputed; }
  };

  // What is recomputed must be what the forward pass computed.
  static const TracedPort* counterpart(PortKey key, const Trace& trace) {
    key.recomputed = false;
    const auto found = trace.ports.find(key);
    return found == trace.ports.end() ? nullptr : &found->second;
  }

  bool is_wrong(const Gap& gap, const NoiseLevel& noise) const {
    if (search_.noise == nullptr) return gap.largest > search_.limit;
    return gap.distance > kNoiseMargin * std::max(noise.distance, kHalfBf16Ulp) ||
           has_wrong_gain(gap, noise);
  }

  // Tokens that are much alike round alike, so a gain that is a small part of the gap may be noise.
  bool is_faint(const Station& station) const {
    const Gap& gap = station.gap;
    return search_.noise != nullptr && gap.distance <= kNoiseMargin * station.noise.distance &&
           std::abs(gap.gain) < gap.distance / 2;
  }

  NoiseLevel noise_at(const Station& station) const {
    NoiseLevel noise;
    const TracedPort* moved = counterpart(station.key, search_.noise->trace);
    if (moved == nullptr) return {kUnrelated / kNoiseMargin};
    for (const Gap& gap : gaps_between(*moved, *station.theirs, 1)) {
      noise = {std::max(noise.distance, gap.distance), std::max(noise.gain, std::abs(gap.gain))};
    }
    return noise;
  }

  const Station& measured(size_t index) {
    Station& station = flow_[index];
    if (station.state != State::kUnmeasured) return station;
    const double factor = station.key.is_gradient() ? factor_ : 1;
    const std::vector<Gap> gaps = gaps_between(*station.ours, *station.theirs, factor);
    station.state = gaps.empty() ? State::kUnaligned : State::kRight;
    if (gaps.empty()) return station;
    if (search_.noise != nullptr) station.noise = noise_at(station);
    const auto wrong = [&](const Gap& gap) { return is_wrong(gap, station.noise); };
    station.gap = std::ranges::max(
        gaps, {}, [&](const Gap& gap) { return std::pair(wrong(gap), gap.distance); });
    for (const Gap& gap : gaps) {
      if (wrong(gap)) station.wrong_ranks.insert(gap.piece->rank);
    }
    if (station.wrong_ranks.empty()) return station;
    station.state = State::kWrong;
    const auto ranks = static_cast<int>(station.ours->ranks().size());
    for (int addends = 2; addends <= ranks && station.state == State::kWrong; ++addends) {
      if (ranks % addends != 0) continue;
      const std::vector<Gap> sums = gaps_between(*station.ours, *station.theirs, factor, addends);
      if (!sums.empty() && std::ranges::none_of(sums, wrong)) state_as_partial(station, sums);
    }
    return station;
  }

  // Two replicas that are each half as large as they should be also add up to the whole.
  static void state_as_partial(Station& station, const std::vector<Gap>& sums) {
    const double rest = station.gap.distance - std::abs(station.gap.gain);
    if (rest > sums[0].distance + kHalfBf16Ulp) station.state = State::kPartial;
  }

  // A layout may hold something else at one place, such as other experts' rows. A fault would also
  // spoil the result of every module around it, and the end of the pass.
  bool is_harmless(size_t index) {
    const Station& station = flow_[index];
    if (station.key.module.empty() &&
        station.key.port == Port::kOutput)  // such as each token's loss
      return std::ranges::find(search_.failures, "loss", &Failure::role) == search_.failures.end();
    if (search_.noise != nullptr && station.gap.distance < kUnrelated) return false;
    const auto is_same_pass = [&](const PortKey& key) {
      return key.is_gradient() == station.key.is_gradient() &&
             key.recomputed == station.key.recomputed;
    };
    std::optional<size_t> last;
    for (size_t later = index + 1; later < flow_.size(); ++later) {
      const PortKey& key = flow_[later].key;
      if (!is_same_pass(key) || key.index > 0) continue;
      last = later;
      const bool is_around = lies_within(station.key.module, key.module) ||
                             (key.module == station.key.module && !station.key.is_result());
      if (is_around && key.is_result() && is_clearly_right(later)) return true;
    }
    return last && !station.key.recomputed && is_clearly_right(*last);
  }

  // In `native`, a residual connection can thin a gross error down to nearly the noise.
  bool is_clearly_right(size_t index) {
    const Station& station = measured(index);
    return station.state == State::kRight &&
           (search_.noise == nullptr ||
            station.gap.distance <= 1.5 * std::max(station.noise.distance, kHalfBf16Ulp));
  }

  // An option that changes no operand of a GEMM causes far less noise than moved weights do.
  std::optional<size_t> first_sudden_rise() const {
    constexpr double kRise = 10;
    constexpr double kLeastShareOfNoise = 0.25;
    double before = 0;
    for (size_t i = 0; search_.noise != nullptr && i < flow_.size(); ++i) {
      const Station& station = flow_[i];
      if (station.state != State::kRight) continue;
      const double least = std::max(kLeastShareOfNoise * station.noise.distance, 4 * kHalfBf16Ulp);
      if (station.gap.distance > std::max(kRise * before, least)) return i;
      before = std::max(before, station.gap.distance);
    }
    return std::nullopt;
  }

  // The nearest before it in its pass that is right or a partial sum.
  const Station* previous(const Station& station) const {
    for (const Station* at = &station; at != flow_.data();) {
      --at;
      if ((at->state == State::kRight || at->state == State::kPartial) &&
          at->key.is_gradient() == station.key.is_gradient() &&
          at->key.recomputed == station.key.recomputed) {
        return at;
      }
    }
    return nullptr;
  }

  std::string module_around(const std::string& module) const {
    std::string nearest;
    for (const std::string& outer : modules_) {
      if (lies_within(module, outer) && outer.size() > nearest.size()) nearest = outer;
    }
    return nearest;
  }

  FirstOperator result(Site site, std::string module, std::string pass) const {
    return {.site = site,
            .module = std::move(module),
            .pass = std::move(pass),
            .step = search_.step,
            .against = search_.other};
  }

  std::string gap_text(const Gap& gap) const {
    if (!std::isfinite(gap.distance))
      return fmt::format("is not finite, or is not 0, where the {}'s is", search_.other);
    if (std::abs(gap.gain) > 0.95 * gap.distance && gap.distance > kHalfBf16Ulp)
      return fmt::format("is {:.4g} times the {}'s",
                         std::abs(1 + gap.gain) < 1e-12 ? 0 : 1 + gap.gain, search_.other);
    return fmt::format("is {:.2g} of its norm away from the {}'s", gap.distance, search_.other);
  }

  std::string wrongness(const Station& station) const {
    std::string text = port_text(station.key) + " " + gap_text(station.gap);
    if (search_.noise != nullptr)
      text += fmt::format(", where rounding moves it by {:.2g}", station.noise.distance);
    if (const auto& row = station.gap.worst_row)
      text += fmt::format("; worst at sample {}, token {}", (*row)[0], (*row)[1]);
    return text;
  }

  FirstOperator blame_station(size_t index) const {
    const Station* station = &flow_[index];
    const Station* before = previous(*station);
    const Station* partial = nullptr;
    for (; before != nullptr && before->state == State::kPartial; before = previous(*before))
      partial = before;
    if (partial != nullptr) station = partial;

    const PortKey& key = station->key;
    const TracedPiece& piece = *station->gap.piece;
    FirstOperator found = result(Site::kModule, key.module,
                                 key.is_gradient() ? "backward"
                                 : key.recomputed  ? "recompute"
                                                   : "forward");
    found.ranks = station->wrong_ranks.empty() ? std::set{piece.rank} : station->wrong_ranks;
    found.called_at = source_line(piece.called_at);
    if (key.is_result()) {
      found.defined_at = source_line(piece.defined_at);
    } else {
      place_between_modules(*station, before, found);
    }
    found.lines.push_back(partial != nullptr
                              ? port_text(key) +
                                    " is a partial sum, which nothing adds up over the ranks"
                              : wrongness(*station));
    if (before != nullptr)
      found.lines.push_back(port_text(before->key) + ", just before it, is right");
    return found;
  }

  // What a module was given is wrong, and all that came before it is right.
  void place_between_modules(const Station& station, const Station* before,
                             FirstOperator& found) const {
    const PortKey& key = station.key;
    if (before == nullptr) {
      found.site = key.is_gradient() ? Site::kLoss : key.recomputed ? Site::kSaved : Site::kInput;
      if (found.site == Site::kLoss) found.called_at.clear();
      return;
    }
    const auto is_beside = [&](const TracedPiece& piece) {
      return piece.rank == station.gap.piece->rank && piece.chunk == station.gap.piece->chunk;
    };
    if (key.recomputed && module_is_entered_first(station, *before)) {
      found.site = Site::kSaved;
    } else if (std::ranges::none_of(before->ours->pieces, is_beside)) {
      found.site = Site::kPipeline;
      found.called_at.clear();
    } else {
      found.site = Site::kBetween;
      found.module = module_around(key.module);
    }
  }

  // Each recomputed block starts from a saved tensor, after the block above it went backward.
  bool module_is_entered_first(const Station& station, const Station& before) const {
    return std::any_of(&before, &station, [](const Station& s) { return s.key.is_gradient(); });
  }

  // Every activation and gradient is right, so a wrong weight gradient is the module's own product,
  // or comes from what is done to it afterwards.
  std::optional<FirstOperator> blame_weight(bool has_other_suspect) const {
    const auto failure =
        std::ranges::find(search_.failures, Role(Role::kGrad).name(), &Failure::role);
    if (failure == search_.failures.end()) return blame_loss();
    const TensorKey key{search_.step, failure->tensor, Role::kGrad};
    const Tensor* own = search_.ours.record->whole_tensor(key);
    const Tensor* other = search_.theirs.record->whole_tensor(key);
    std::optional<Gap> reduced;
    if (own != nullptr && other != nullptr && own->shape == other->shape)
      reduced = gap_between(*own, *other);
    if (reduced && has_other_suspect && !stands_out(*reduced)) return std::nullopt;

    FirstOperator found =
        result(Site::kWeightGradient, search_.ours.record->describe(key).module, "backward");
    if (failure->rank) found.ranks = {*failure->rank};
    const bool differs = reduced && reduced->largest > search_.limit;
    found.lines = {
        fmt::format("the gradient of `{}` {}", key.name, differs ? gap_text(*reduced) : "is wrong"),
        "every module's inputs, outputs and their gradients are right"};
    if (reduced && std::max(factor_, 1 / factor_) > search_.ours.ranks &&
        round_factor(1 + reduced->gain) == factor_) {
      found.site = Site::kLoss;
      found.lines[1] = "so is every gradient, from the first one of the backward pass on";
      return found;
    }
    const auto ours = search_.ours.trace.weights.find(key.name);
    const auto theirs = search_.theirs.trace.weights.find(key.name);
    if (ours == search_.ours.trace.weights.end() || theirs == search_.theirs.trace.weights.end())
      return found;
    found.module = ours->second.module;
    const std::optional<Gap> local = gap_between(ours->second, theirs->second, factor_);
    if (!local) return found;
    if (is_right_before_reduction(*local, reduced)) {
      found.site = Site::kReduction;
      found.lines[1] = "what the ranks computed for it adds up to the right gradient";
      return found;
    }
    found.site = Site::kModule;
    found.lines[0] += ", and already before it is reduced";
    const auto port = search_.ours.trace.ports.find({found.module, Port::kOutput});
    if (port != search_.ours.trace.ports.end()) {
      found.called_at = source_line(port->second.pieces[0].called_at);
      found.defined_at = source_line(port->second.pieces[0].defined_at);
    }
    return found;
  }

  // Whether a weight's gradient is worse than all that flows into it explains.
  bool stands_out(const Gap& gap) const {
    double flowing = 0;
    for (const Station& station : flow_) {
      if (station.state == State::kRight) flowing = std::max(flowing, station.gap.distance);
    }
    return has_wrong_gain(gap, {}) || gap.distance > kNoiseMargin * flowing;
  }

  bool is_right_before_reduction(const Gap& local, const std::optional<Gap>& reduced) const {
    if (search_.noise == nullptr) return local.largest <= search_.limit;
    return !has_wrong_gain(local, {}) &&
           (!reduced || has_wrong_gain(*reduced, {}) || local.distance < reduced->distance / 2 ||
            reduced->distance < 4 * kHalfBf16Ulp);
  }

  // The forward pass is right to its end, so a wrong loss is made from a right output.
  std::optional<FirstOperator> blame_loss() const {
    if (search_.failures.empty() || search_.failures[0].role != "loss") return std::nullopt;
    FirstOperator found = result(Site::kLoss, "", "forward");
    found.lines = {"every module's inputs and outputs are right, and the loss is not"};
    return found;
  }

  const OperatorSearch& search_;
  std::vector<Station> flow_;  // the forward pass, and then the backward pass
  std::set<std::string> modules_;
  double factor_ = 1;
};

}  // namespace

std::optional<FirstOperator> find_first_operator(const OperatorSearch& search) {
  return OperatorFinder(search).find();
}

}  // namespace fp8check
