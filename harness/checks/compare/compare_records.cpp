// The part of a Comparison that needs both records: tensors, quantizers and statistics.
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "harness/checks/compare/comparison.h"
#include "harness/checks/compare/difference.h"

namespace fp8check {
namespace {

// Amaxes and statistics are fp32 numbers, which float64 noise can move by an ulp.
constexpr double kSingleLimit = 1e-6;

// Whether a layout or an option may decide if this role is recorded.
bool is_optional(const TensorKey& key, const Tensor& tensor, const Record& record) {
  const Description& description = tensor.description;
  return key.role.traits().presence >= Presence::kEither || description.per_microbatch ||
         (description.kind == TensorKind::kState && key.step <= record.first_update()) ||
         (description.stage == Stage::kBackward && record.skipped.contains(key.step));
}

std::map<TensorKey, QuantizerEntry> largest_amaxes(const Record& record) {
  std::map<TensorKey, QuantizerEntry> largest;
  for (const auto& [name, entries] : record.quantizers) {
    for (const QuantizerEntry& entry : entries) {
      QuantizerEntry& known =
          largest.try_emplace({entry.step, name, Role::kAmax}, entry).first->second;
      if (entry.amax > known.amax) known = entry;
    }
  }
  return largest;
}

// The gradient norm of a skipped step says only that something overflowed.
Metrics without_overflows(const Record& record) {
  Metrics metrics = record.metrics;
  if (const auto norms = metrics.find("grad_norm"); norms != metrics.end()) {
    for (const int step : record.skipped) norms->second.erase(step);
  }
  return metrics;
}

// How many microbatches a transient tensor was recorded in.
auto microbatch_count(const Record& record, TensorKey key) {
  key.microbatch = -1;
  const auto first = record.tensors.lower_bound(key);
  key.microbatch = INT32_MAX;
  return std::distance(first, record.tensors.lower_bound(key));
}

}  // namespace

void Comparison::records(const Record& ours, const Record& theirs) {
  metrics(without_overflows(ours), without_overflows(theirs), Unmatched::kFails);
  evaluations(ours.evaluations, theirs.evaluations, Unmatched::kAllPass);
  tensors(ours, theirs);
}

void Comparison::tensors(const Record& ours, const Record& theirs) {
  pieces(ours, theirs);
  if (!limits_.is_strict()) return updates(ours, theirs);
  if (!limits_.ignores(Role::kAmax)) quantizers(ours, theirs);
  statistics(ours, theirs);
}

void Comparison::pieces(const Record& ours, const Record& theirs) {
  const std::set<int> our_steps = ours.captured_steps();
  const std::set<int> their_steps = theirs.captured_steps();
  // One side may have captured more steps; `replicas` sees that each has those it was asked for.
  const auto must_match = [&](const TensorKey& key, const Tensor& tensor,
                              const std::set<int>& other_steps) {
    return !is_optional(key, tensor, ours) && !limits_.ignores(key.role) &&
           (other_steps.empty() || other_steps.contains(key.step));
  };
  for (const auto& [key, own] : ours.tensors) {
    if (key.role.traits().presence == Presence::kIfTheirs) continue;
    if (key.role == Role::kUpdated && theirs.master_after(key.step, key.name) != nullptr) continue;
    if (!theirs.tensors.contains(key) && must_match(key, own, their_steps)) one_sided(key, true);
  }
  const RoleSizes sizes = largest_by_role(theirs);
  for (const auto& [key, other] : theirs.tensors) {
    const Tensor* own =
        key.role == Role::kUpdated ? ours.master_after(key.step, key.name) : ours.whole_tensor(key);
    if (own == nullptr && must_match(key, other, our_steps)) one_sided(key, false);
    if (own == nullptr || other.gap || limits_.ignores(key.role)) continue;
    if (key.role.traits().presence == Presence::kOwnRun) continue;
    if (other.description.local && !limits_.is_bitwise()) continue;
    if (other.description.stage == Stage::kBackward && theirs.skipped.contains(key.step)) continue;
    if (other.description.per_microbatch &&
        (own->shape != other.shape ||
         microbatch_count(ours, key) != microbatch_count(theirs, key))) {
      continue;
    }
    if (own->shape != other.shape) {
      findings_.add(key, std::nullopt,
                    fmt::format("the shape is {}, and {} in the {}", extents_text(own->shape),
                                extents_text(other.shape), other_));
    } else if (other.holds_fp8() && !other.description.per_microbatch) {
      if (limits_.is_strict()) codes(key, *own, other);
    } else {
      values(key, *own, other, size_of(largest_finite(other), sizes.at({key.step, key.role})));
    }
  }
}

void Comparison::values(const TensorKey& key, const Tensor& ours, const Tensor& theirs,
                        double size) {
  const std::optional<Limit> limit = limits_.for_tensor(key.role, key.step);
  if (!limit) return;
  const double share = limit->share();
  const ValueDifference found = value_difference(ours, theirs, share * size + limit->absolute);
  const double error = found.largest == 0 ? 0 : found.largest / size;
  plot(key, error, share);
  if (found.beyond == 0) return distance(key, ours, theirs);
  std::string message = fmt::format(
      "{} of {} `{}` values differ from the {}'s, by up to {:.2g} of the largest where {:.2g} is "
      "allowed\n"
      "worst at {}: {} here, {} there",
      with_commas(found.beyond), with_commas(ours.count()), key.role, other_, error, share,
      position_text(ours.shape, found.at), found.ours, found.theirs);
  if (const double ratio = ours.norm / theirs.norm; std::abs(ratio - 1) > 0.01) {
    message += fmt::format("\nthe norm is {:.3g} times the {}'s", ratio, other_);
  }
  if (key.step == 1 && key.role == Role::kMaster)
    message += "\ninitial weights must not depend on the layout";
  findings_.add(key, TensorReader(ours).rank_at(found.at), with_hint(message));
}

void Comparison::distance(const TensorKey& key, const Tensor& ours, const Tensor& theirs) {
  const std::optional<double> allowed = limits_.for_distance(key.name, key.role, key.step);
  if (!allowed) return;
  const double found = distance_between(ours, theirs);
  if (found <= *allowed) return;
  const double size = std::max(theirs.norm, ours.norm);
  divergence_.replace(key, found / size, *allowed / size);
  findings_.add(
      key, TensorReader(ours).rank_at(value_difference(ours, theirs, 0).at),
      with_hint(fmt::format(
          "`{}` is {:.2g} of its norm away from the {}'s, where {:.2g} is allowed\n"
          "the norm is {:.3g} times the {}'s",
          key.role, found / size, other_, *allowed / size, ours.norm / theirs.norm, other_)));
}

void Comparison::codes(const TensorKey& key, const Tensor& ours, const Tensor& theirs) {
  const Dtype format = ours.pieces[0].dtype;
  if (format != theirs.pieces[0].dtype) {
    return findings_.add(key, ours.pieces[0].rank,
                         fmt::format("`{}` is {}, and {} in the {}", key.role, name_of(format),
                                     name_of(theirs.pieces[0].dtype), other_));
  }
  BytePicture picture(ours.shape);
  const CodeDifference found = code_difference(ours, theirs, picture);
  plot(key,
       static_cast<double>(std::max(found.codes, found.scales)) / static_cast<double>(ours.count()),
       0);
  if (found.codes == 0 && found.scales == 0) return;

  const int64_t at = found.codes > 0 ? found.first_code : found.first_scale;
  std::array<uint8_t, 2> code{};
  std::array<float, 2> inverse{};
  TensorReader(ours).codes(at, 1, &code[0], &inverse[0]);
  TensorReader(theirs).codes(at, 1, &code[1], &inverse[1]);
  std::string message = fmt::format("the scales of `{}` differ from the {}'s", key.role, other_);
  if (found.codes > 0) {
    message = fmt::format(
        "{} of {} `{}` bytes differ from the {}'s\nfirst at {}: {} here, {} there",
        with_commas(found.codes), with_commas(ours.count()), key.role, other_,
        position_text(ours.shape, at), code_text(code[0], format), code_text(code[1], format));
  }
  if (inverse[0] != inverse[1])
    message += fmt::format("\nscale_inv is {} here, {} there", inverse[0], inverse[1]);
  findings_.add(key, TensorReader(ours).rank_at(at), with_hint(message),
                found.codes > 0 ? &picture : nullptr);
}

// A band cannot tell a small update from none, but no noise leaves every bit of a piece as it was.
void Comparison::updates(const Record& ours, const Record& theirs) {
  constexpr int64_t kFewestElements = 8;
  const std::set<int> steps = ours.captured_steps();
  if (steps.size() < 2 || limits_.ignores(Role::kMaster)) return;
  for (const auto& [key, last] : ours.tensors) {
    if (key.role != Role::kMaster || key.step != *steps.rbegin() || last.gap) continue;
    const TensorKey start{*steps.begin(), key.name, key.role};
    const std::array others{ours.whole_tensor(start), theirs.whole_tensor(start),
                            theirs.whole_tensor(key)};
    const auto unfit = [&shape = last.shape](const Tensor* other) {
      return other == nullptr || other->shape != shape;
    };
    if (std::any_of(others.begin(), others.end(), unfit)) continue;
    for (const size_t index : last.distinct) {
      const Piece& piece = last.pieces[index];
      if (piece.place.count < kFewestElements ||
          count_changed(*others[0], last, piece.place, 1) > 0)
        continue;
      const int64_t moved = count_changed(*others[1], *others[2], piece.place, piece.place.count);
      if (moved < piece.place.count * 9 / 10) continue;
      findings_.add(
          key, piece.rank,
          fmt::format("this piece of the weight was never updated\nnone of its {} values changed "
                      "since step {}, where {} of the {}'s did",
                      with_commas(piece.place.count), start.step, with_commas(moved), other_));
      break;
    }
  }
}

void Comparison::quantizers(const Record& ours, const Record& theirs) {
  const std::map<TensorKey, QuantizerEntry> our_amaxes = largest_amaxes(ours);
  const std::map<TensorKey, QuantizerEntry> their_amaxes = largest_amaxes(theirs);
  for (const auto& [key, own] : our_amaxes) {
    if (!their_amaxes.contains(key)) one_sided(key, true);
  }
  for (const auto& [key, other] : their_amaxes) {
    const auto own = our_amaxes.find(key);
    if (own == our_amaxes.end()) {
      one_sided(key, false);
      continue;
    }
    const Limit stated = limits_.for_tensor(Role::kAmax, key.step).value_or(Limit{});
    const double limit = limits_.is_bitwise() ? 0 : std::max(kSingleLimit, stated.of_value);
    const float amax = own->second.amax;
    const double error =
        amax == other.amax ? 0 : std::abs(amax - other.amax) / std::max(amax, other.amax);
    plot(key, error, limit);
    if (error <= limit) continue;
    findings_.add(
        key, own->second.rank,
        with_hint(fmt::format("the amax is {}, and {} in the {}", amax, other.amax, other_)));
  }
}

void Comparison::statistics(const Record& ours, const Record& theirs) {
  std::map<TensorKey, std::map<std::string, double>> their_values;
  for (const StatedStatistics& line : theirs.statistics) {
    their_values[line.tensor].insert(line.values.begin(), line.values.end());
  }
  for (const StatedStatistics& line : ours.statistics) {
    if (line.tensor.role.traits().presence == Presence::kOwnRun) continue;
    const std::map<std::string, double>& other = their_values[line.tensor];
    for (const auto& [name, value] : line.values) {
      // These hang on elements that are 0 but for noise, or on a sum that may cancel.
      const bool noisy = name.starts_with("underflows") || name.ends_with("dynamic_range") ||
                         name.starts_with("scale_inv_min") || name == "mean";
      if (!other.contains(name) || limits_.ignores(name) || (noisy && !limits_.is_bitwise()))
        continue;
      const double allowed = limits_.is_bitwise() ? 0 : kSingleLimit * std::abs(other.at(name));
      if (std::abs(value - other.at(name)) <= allowed) continue;
      findings_.add(line.tensor, line.rank,
                    fmt::format("the statistic {} is {}, and {} in the {}", name, value,
                                other.at(name), other_));
      break;
    }
  }
}

}  // namespace fp8check
