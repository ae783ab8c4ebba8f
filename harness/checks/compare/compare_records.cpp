// The part of a Comparison that needs both records: tensors, quantizers and statistics.
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "harness/checks/compare/comparison.h"
#include "harness/checks/compare/difference.h"
#include "harness/checks/compare/gradient_fit.h"

namespace fp8check {
namespace {

// Amaxes and statistics are fp32 numbers, which float64 noise can move by an ulp.
constexpr double kSingleLimit = 1e-6;

// Whether the run that lacks this tensor is at fault. `ours` is the side that has it.
bool must_be_matched(const TensorKey& key, const Tensor& tensor, const Record& record, bool ours) {
  const Presence presence = key.role.traits().presence;
  if (tensor.description.kind == TensorKind::kState && key.step <= record.first_update())
    return false;
  return presence == Presence::kBoth || (presence == Presence::kIfTheirs && !ours);
}

// The weight after a step may stand as the next step's master.
const Tensor* counterpart(const TensorKey& key, const Record& record) {
  return key.role == Role::kUpdated ? record.master_after(key.step, key.name)
                                    : record.whole_tensor(key);
}

std::map<TensorKey, QuantizerEntry> largest_amaxes(const Record& record) {
  std::map<TensorKey, QuantizerEntry> largest;
  for (const auto& [name, entries] : record.quantizers) {
    for (const QuantizerEntry& entry : entries) {
      if (record.overflowed({entry.step, name, Role::kAmax})) continue;
      QuantizerEntry& known =
          largest.try_emplace({entry.step, name, Role::kAmax}, entry).first->second;
      if (entry.amax > known.amax) known = entry;
    }
  }
  return largest;
}

}  // namespace

void Comparison::tensors(const Record& ours, const Record& theirs) {
  first_update_ = theirs.first_update();
  // One side may have captured more steps; `replicas` sees that each has those it was asked for.
  const std::set<int> our_steps = ours.captured_steps();
  const std::set<int> their_steps = theirs.captured_steps();
  for (const int step : our_steps.empty() ? their_steps : our_steps) {
    if (our_steps.empty() || their_steps.empty() || their_steps.contains(step))
      captured_by_both_.insert(step);
  }
  const RoleSizes sizes = largest_by_role(theirs);
  first_gradients(ours, theirs);
  pieces(ours, theirs, sizes);
  token_tensors(ours, theirs, sizes);
  optimizers(ours, theirs);
  if (!limits_.is_strict()) standstills(ours, theirs);
  quantizers(ours, theirs);
  statistics(ours, theirs);
}

bool Comparison::is_comparable(const TensorKey& key, const Record& ours, const Record& theirs) {
  if (key.role.traits().presence == Presence::kOwnRun || key.step >= parted_at_ ||
      ours.overflowed(key) || theirs.overflowed(key) ||
      (!captured_by_both_.contains(key.step) && key.role != Role::kInput)) {
    return false;
  }
  if (limits_.ignores(key.role))
    leave_out_unlimited(fmt::format("`{}`", key.role), key.role.name(), "");
  return !limits_.ignores(key.role);
}

void Comparison::pieces(const Record& ours, const Record& theirs, const RoleSizes& sizes) {
  const auto unmatched = [&](const TensorKey& key, const Tensor& tensor, bool is_ours) {
    if (must_be_matched(key, tensor, theirs, is_ours)) return one_sided(key, is_ours);
    // `replicas` holds a working copy to its master.
    if (key.role != Role::kParam) leave_out_one_sided(key.role, is_ours);
  };
  for (const auto& [key, own] : ours.tensors) {
    if (own.description.per_microbatch || !is_comparable(key, ours, theirs)) continue;
    if (!theirs.tensors.contains(key) && counterpart(key, theirs) == nullptr)
      unmatched(key, own, true);
  }
  std::optional<FirstGradients> first;
  if (limits_.for_first_gradients() != nullptr) first.emplace(theirs);
  for (const auto& [key, other] : theirs.tensors) {
    if (other.description.per_microbatch || !is_comparable(key, ours, theirs)) continue;
    const Tensor* own = counterpart(key, ours);
    if (own == nullptr) unmatched(key, other, false);
    if (own == nullptr || other.gap) continue;
    if (own->excerpt_of && other.excerpt_of && limits_.is_bitwise())
      digests(key, *own->excerpt_of, *other.excerpt_of);
    if ((own->description.local || other.description.local) && !limits_.is_bitwise()) {
      leave_out("`local` buffers", "each rank has its own");
    } else if (own->shape != other.shape) {
      findings_.add(key, std::nullopt,
                    fmt::format("the shape is {}, and {} in the {}", extents_text(own->shape),
                                extents_text(other.shape), other_));
    } else if (!other.holds_fp8()) {
      const Tensor& yardstick = first ? first->yardstick(key, other) : other;
      values(key, *own, other, size_of(largest_finite(yardstick), sizes.at({key.step, key.role})));
    } else if (limits_.is_strict()) {
      codes(key, *own, other);
    } else {
      leave_out(fmt::format("`{}`", key.role), kOnlyInExact);
    }
  }
}

void Comparison::digests(const TensorKey& key, const WholeTensor& ours, const WholeTensor& theirs) {
  for (const PieceSummary& own : ours.pieces) {
    const auto other = std::ranges::find(theirs.pieces, own.place, &PieceSummary::place);
    if (other == theirs.pieces.end() || other->digest == own.digest) continue;
    return findings_.add(
        key, own.rank,
        fmt::format("`{}` has another digest than the {}'s\n{}", key.role, other_, kSeeWhole));
  }
}

void Comparison::values(const TensorKey& key, const Tensor& ours, const Tensor& theirs,
                        double size) {
  const std::optional<Limit> limit = limit_for(key);
  if (!limit || failed_gradients_.contains(key)) return;
  const double share = limit->share();
  const ValueDifference found = value_difference(ours, theirs, share * size + limit->absolute);
  const double error = found.largest == 0 ? 0 : found.largest / size;
  plot(key, error, share);
  if (found.beyond == 0) return;
  std::string message = fmt::format(
      "{} of {} `{}` values differ from the {}'s, by up to {:.2g} of the largest where {:.2g} is "
      "allowed\n"
      "worst at {}: {} here, {} there",
      with_commas(found.beyond), with_commas(ours.count()), key.role, other_, error, share,
      position_text(ours.shape, found.at), found.ours, found.theirs);
  if (const double ratio = ours.norm / theirs.norm; std::abs(ratio - 1) > 0.01) {
    message += fmt::format("\nthe norm is {:.3g} times the {}'s", ratio, other_);
  }
  findings_.add(key, TensorReader(ours).rank_at(found.at), with_hint(key, message));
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

// Rounding may send a token to an expert in one run only.
bool Comparison::had_gradient(const Record& record, const std::string& name) const {
  return std::ranges::any_of(captured_by_both_, [&](int step) {
    const Tensor* gradient = record.whole_tensor({step, name, Role::kGrad});
    return gradient == nullptr || gradient->norm != 0;
  });
}

// A band cannot tell a small update from none, but no noise leaves every bit of a piece as it was.
void Comparison::standstills(const Record& ours, const Record& theirs) {
  constexpr int64_t kFewestElements = 8;
  if (captured_by_both_.empty()) return;
  const int first_step = *captured_by_both_.begin();
  for (const auto& [key, tensor] : ours.tensors) {
    const bool is_weight = key.role == Role::kMaster;
    if ((!is_weight && key.role != Role::kBuffer) || key.step != *captured_by_both_.rbegin() ||
        tensor.description.local || !is_comparable(key, ours, theirs)) {
      continue;
    }
    const TensorKey start{first_step, key.name, key.role};
    const TensorKey updated = key.in_role(Role::kUpdated);
    const TensorKey& end = is_weight && ours.tensors.contains(updated) ? updated : key;
    const std::array others{ours.whole_tensor(start), theirs.whole_tensor(start),
                            counterpart(end, theirs), ours.whole_tensor(end)};
    const auto unfit = [&shape = tensor.shape](const Tensor* other) {
      return other == nullptr || other->shape != shape;
    };
    if (std::any_of(others.begin(), others.end(), unfit)) continue;
    if (is_routed_expert(key.name) && !had_gradient(ours, key.name)) continue;
    const Tensor& last = *others[3];
    for (const size_t index : last.distinct) {
      const Piece& piece = last.pieces[index];
      if (piece.place.count < kFewestElements ||
          count_changed(*others[0], last, piece.place, 1) > 0)
        continue;
      const int64_t moved = count_changed(*others[1], *others[2], piece.place, piece.place.count);
      if (moved < piece.place.count * 9 / 10) continue;
      findings_.add(
          key, piece.rank,
          fmt::format("this piece of the {} was never updated\nnone of its {} values changed "
                      "since step {}, where {} of the {}'s did",
                      is_weight ? "weight" : "buffer", with_commas(piece.place.count), start.step,
                      with_commas(moved), other_));
      break;
    }
  }
}

void Comparison::quantizers(const Record& ours, const Record& theirs) {
  if (ours.quantizers.empty() && theirs.quantizers.empty()) return;
  if (!limits_.is_strict() || limits_.ignores(Role::kAmax))
    return leave_out_unlimited("`amax`", "amax", kOnlyInExact);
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
    const Limit stated = limits_.for_tensor(Role::kAmax, true).value_or(Limit{});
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
  // Those of what a trainer holds in its own way may be of any group of ranks.
  const auto values_of = [&](const Record& record) {
    std::map<TensorKey, std::pair<int, std::map<std::string, double>>> values;
    for (const StatedStatistics& line : record.statistics) {
      if (line.tensor.role.traits().presence == Presence::kOwnRun || record.overflowed(line.tensor))
        continue;
      auto& known = values.try_emplace(line.tensor, line.rank, line.values).first->second;
      known.second.insert(line.values.begin(), line.values.end());
    }
    return values;
  };
  const auto our_values = values_of(ours);
  const auto their_values = values_of(theirs);
  for (const auto& [key, other] : their_values) {
    if (our_values.contains(key) || key.step >= parted_at_ || limits_.ignores(key.role)) continue;
    findings_.add(key, std::nullopt,
                  fmt::format("the statistics are missing, but the {} has them", other_));
  }
  if (our_values.empty()) return;
  if (!limits_.is_strict()) return leave_out("statistics", kOnlyInExact);
  for (const auto& [key, own] : our_values) {
    const auto other = their_values.find(key);
    if (other == their_values.end()) {
      leave_out("some statistics", fmt::format("the {} has none", other_));
    } else {
      statistic_values(key, own.first, own.second, other->second.second);
    }
  }
}

void Comparison::statistic_values(const TensorKey& key, int rank,
                                  const std::map<std::string, double>& ours,
                                  const std::map<std::string, double>& theirs) {
  for (const auto& [name, value] : theirs) {
    if (!ours.contains(name)) leave_out("some " + name, fmt::format("only the {} has it", other_));
  }
  for (const auto& [name, value] : ours) {
    const bool noisy = name.starts_with("underflows") || name.ends_with("dynamic_range") ||
                       name.starts_with("scale_inv_min") || name == "mean";
    if (limits_.ignores(name)) {
      leave_out_unlimited(name, name, "");
    } else if (!theirs.contains(name)) {
      leave_out("some " + name, fmt::format("the {} has none", other_));
    } else if (noisy && !limits_.is_bitwise()) {
      leave_out(name, "they hang on values that are 0 but for noise");
    } else {
      statistic_steps_.insert(key.step);
      const double allowed = limits_.is_bitwise() ? 0 : kSingleLimit * std::abs(theirs.at(name));
      if (std::abs(value - theirs.at(name)) <= allowed) continue;
      return findings_.add(key, rank,
                           fmt::format("the statistic {} is {}, and {} in the {}", name, value,
                                       theirs.at(name), other_));
    }
  }
}

}  // namespace fp8check
