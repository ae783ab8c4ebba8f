// One quantizer's entries in the `scales` lines, against the recipe and the recorded tensors.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <span>
#include <tuple>
#include <utility>

#include "harness/checks/quantization/quantization.h"

namespace fp8check {
namespace {

using EntrySpan = std::span<const QuantizerEntry>;

struct EntryFault {
  QuantizerEntry entry;
  std::string message;
};

// Takes off the entries that share the first one's step and turn.
EntrySpan take_turn(EntrySpan& entries) {
  size_t count = 0;
  while (count < entries.size() && entries[count].step == entries[0].step &&
         entries[count].turn == entries[0].turn) {
    ++count;
  }
  return std::exchange(entries, entries.subspan(count)).first(count);
}

// By step, turn and the ranks that share it. As in TransformerEngine, NaN is passed over.
using SharedAmaxes = std::map<std::tuple<int, int, uint32_t>, float>;

uint32_t group_of(const QuantizerEntry& entry, const Quantization& rule) {
  return rule.amax_over == AmaxOver::kRanks ? entry.group ^ entry.ranks : entry.group;
}

// TransformerEngine reduces amaxes by their place in a buffer, so under expert parallelism each
// rank's first expert shares with the others' first. An expert's number is the last in its name.
Strings sharing_names(const std::string& name, const Record& record, const Quantization& rule) {
  constexpr const char* kDigits = "0123456789";
  const size_t end = name.find_last_of(kDigits) + 1;
  if (rule.local_experts == 0 || end == 0) return {name};
  const size_t begin = name.find_last_not_of(kDigits, end - 1) + 1;
  Strings names{name};
  for (int64_t expert =
           parse_integer(name.substr(begin, end - begin)).value_or(0) % rule.local_experts;
       ; expert += rule.local_experts) {
    names.push_back(fmt::format("{}{}{}", name.substr(0, begin), expert, name.substr(end)));
    if (!record.quantizers.contains(names.back())) break;
  }
  names.pop_back();
  return names;
}

SharedAmaxes shared_amaxes(const std::string& name, const Record& record,
                           const Quantization& rule) {
  SharedAmaxes amaxes;
  for (const std::string& sharer : sharing_names(name, record, rule)) {
    for (const QuantizerEntry& entry : record.quantizers.at(sharer)) {
      float& amax = amaxes[{entry.step, entry.turn, group_of(entry, rule)}];
      amax = std::fmax(amax, entry.amax);
    }
  }
  return amaxes;
}

// Names the two usual causes, where the numbers show one.
std::string likely_cause(const QuantizerEntry& entry, EntrySpan turn, float expected,
                         const Quantization& rule) {
  const auto differs = [&](const QuantizerEntry& other) {
    return group_of(other, rule) == group_of(entry, rule) && other.scale != entry.scale;
  };
  if (const auto other = std::find_if(turn.begin(), turn.end(), differs); other != turn.end()) {
    return fmt::format("\nrank {} has {}: was the amax reduced over both?", other->rank,
                       other->scale);
  }
  int exponent = 0;
  if (entry.scale == 1 || std::frexp(expected / entry.scale, &exponent) != 0.5F) return "";
  return fmt::format("\nthat is a margin of {}, where {} was asked for", rule.margin + exponent - 1,
                     rule.margin);
}

std::optional<EntryFault> replay_delayed(EntrySpan entries, const SharedAmaxes& amaxes,
                                         const Quantization& rule) {
  std::map<uint32_t, DelayedScale> states;
  const int first_step = entries[0].step;
  while (!entries.empty()) {
    const EntrySpan turn = take_turn(entries);
    std::map<uint32_t, float> amax;
    for (const QuantizerEntry& entry : turn) {
      const uint32_t group = group_of(entry, rule);
      amax[group] = amaxes.at({entry.step, entry.turn, group});
      // A group that a resume on another layout brings goes on from the saved state.
      const bool inherits = entry.step > first_step && !states.empty();
      if (!states.contains(group))
        states[group] = inherits ? states.begin()->second : DelayedScale();
      const DelayedScale& state = states[group];
      if (amax[group] == 0 || (entry.has_scale && entry.scale == state.scale())) continue;
      const std::string reason = state.amax() == 0
                                     ? "it starts at"
                                     : fmt::format("the history's amax of {} gives", state.amax());
      return EntryFault{
          entry,
          fmt::format(
              "the scale does not follow the recipe `delayed`\nit is {}, but {} {}{}{}",
              entry.scale, reason, state.scale(),
              entry.turn > 0 ? fmt::format(", at update {} of the step", entry.turn + 1) : "",
              likely_cause(entry, turn, state.scale(), rule))};
    }
    for (const auto& [group, value] : amax) states[group].update(value, turn[0].format, rule);
  }
  return std::nullopt;
}

// The largest code is that of the amax, so the decoded amax gives the scale back, but for rounding.
bool fits_decoded_amax(const QuantizerEntry& entry, const Quantization& rule) {
  constexpr float kRounding = 1e-6F;
  if (entry.amax == 0 || !std::isfinite(entry.amax)) return true;
  int exponent = 0;
  if (rule.power_of_two && std::frexp(entry.scale, &exponent) != 0.5F) return false;
  return entry.scale >= rule.scale_for(entry.amax * (1 + kRounding), entry.format) &&
         entry.scale <= rule.scale_for(entry.amax * (1 - kRounding), entry.format);
}

std::string misfit_of_entry(const QuantizerEntry& entry, const Quantization& rule) {
  if (rule.is(Scaling::Kind::kNone))
    return "this tensor was quantized, but the recipe asks for no FP8";
  if (entry.amax < 0) return fmt::format("the amax is {}, but no magnitude is below 0", entry.amax);
  if (rule.format && entry.format != *rule.format) {
    return fmt::format("the format is {}, but the recipe asks for {}", name_of(entry.format),
                       name_of(*rule.format));
  }
  if (!rule.is(Scaling::Kind::kFromAmax)) return "";
  const bool is_decoded = entry.source == QuantizerEntry::Source::kDecoded;
  const bool has_tiles =
      rule.tile != Tile{0, 0} || rule.tile_for(Role::kFp8Columnwise) != Tile{0, 0};
  if (!entry.has_scale && !has_tiles) {
    return fmt::format("there is no single scale, but the recipe `{}` asks for one",
                       rule.scaling->name);
  }
  if (!entry.has_scale) return "";
  if (is_decoded && has_tiles) {
    return fmt::format("there is a single scale, but the recipe `{}` asks for tiles",
                       rule.scaling->name);
  }
  const float expected = rule.scale_for(entry.amax, entry.format);
  if (is_decoded ? fits_decoded_amax(entry, rule) : entry.scale == expected) return "";
  return fmt::format(
      "the scale does not follow the recipe `{}`\nit is {}, but the amax of {} gives {}",
      rule.scaling->name, entry.scale, entry.amax, expected);
}

std::optional<EntryFault> first_entry_fault(const std::string& name, const Record& record,
                                            const Quantization& rule, bool from_start) {
  const QuantizerEntries& entries = record.quantizers.at(name);
  for (const QuantizerEntry& entry : entries) {
    if (std::string misfit = misfit_of_entry(entry, rule); !misfit.empty())
      return EntryFault{entry, misfit};
  }
  if (!rule.is(Scaling::Kind::kDelayed) || !from_start) return std::nullopt;
  return replay_delayed(entries, shared_amaxes(name, record, rule), rule);
}

// The entries are the trainer's word; these hold them to its tensors.

bool tie_delayed_scale(const TensorKey& key, const Tensor& cast, EntrySpan in_step,
                       Findings& findings) {
  for (const Piece& piece : cast.pieces) {
    const std::vector<float> inverses = piece.inverse_scales();
    const auto used = [&](const QuantizerEntry& entry) { return 1 / entry.scale == inverses[0]; };
    if (inverses.size() == 1 && std::any_of(in_step.begin(), in_step.end(), used)) continue;
    findings.add(
        key, piece.rank,
        in_step.empty()
            ? "no `scales` line of this step names this tensor"
            : fmt::format("the bytes do not have this step's delayed scale\nscale_inv is {}, but "
                          "the scale {} gives {}",
                          inverses[0], in_step[0].scale, 1 / in_step[0].scale));
    return false;
  }
  return true;
}

void tie_amax(const TensorKey& key, const Tensor& cast, EntrySpan in_step, const Record& record,
              const CastGroups& groups, const Quantization& rule, Findings& findings) {
  const Tensor* source = record.whole_tensor(key.in_role(key.role.source()));
  const Piece& piece = cast.pieces[0];
  if (source == nullptr || in_step.empty() || piece.is_master) return;
  double largest = source->whole_largest();
  for (const auto& member : groups.of(key, piece))
    largest = max_or_nan(largest, member.source->whole_largest());
  const float real = round_via(largest, piece.via);
  const QuantizerEntry& entry = *std::max_element(in_step.begin(), in_step.end(),
                                                  [](auto& a, auto& b) { return a.amax < b.amax; });
  const float stated = entry.amax;
  const float half_ulp = std::ldexp(real, -1 - code_format(piece.dtype).mantissa_bits);
  const float slack = entry.source == QuantizerEntry::Source::kDecoded ? half_ulp : 0;
  // A microbatch need not hold the step's largest value, nor an expert that of those that share it.
  const bool may_exceed = rule.local_experts > 0 || cast.description.per_microbatch ||
                          (cast.excerpt_of && !piece.group.empty()) ||
                          entry.source == QuantizerEntry::Source::kCarried;
  if (stated == real || (stated >= real - slack && (may_exceed || stated <= real + slack))) return;
  findings.add({key.step, key.name, Role::kAmax}, std::nullopt,
               fmt::format("the largest amax of this step is {}, but the `{}` has {}", stated,
                           key.role.source(), real));
}

void tie_to_casts(int step, const std::string& name, const Record& record, const CastGroups& groups,
                  const Quantization& rule, Findings& findings) {
  const QuantizerEntries& entries = record.quantizers.at(name);
  const auto [first, last] = std::equal_range(entries.begin(), entries.end(), QuantizerEntry{step},
                                              [](auto& a, auto& b) { return a.step < b.step; });
  for (auto at = record.tensors.lower_bound({step, name});
       at != record.tensors.end() && at->first.step == step && at->first.name == name; ++at) {
    const auto& [key, cast] = *at;
    if (!cast.holds_fp8() || overflowed(key, record) || key.role.source() == Role::kInspected)
      continue;
    if (rule.hadamard && key.role.is_columnwise()) continue;  // it has an amax of its own
    if (!rule.is(Scaling::Kind::kDelayed) ||
        tie_delayed_scale(key, cast, {first, last}, findings)) {
      tie_amax(key, cast, {first, last}, record, groups, rule, findings);
    }
  }
}

}  // namespace

bool check_quantizer(const std::string& name, const Record& record, const std::set<int>& captured,
                     const CastGroups& groups, const Quantization& rule, Findings& findings) {
  const QuantizerEntries& entries = record.quantizers.at(name);
  if (entries.empty()) return false;
  // The history of a run that begins at a checkpoint is unknown.
  const bool from_start = record.phases[0].steps.contains(1);
  if (const auto fault = first_entry_fault(name, record, rule, from_start)) {
    findings.add({fault->entry.step, name, Role::kAmax}, fault->entry.rank, fault->message);
  }
  for (const int step : captured) tie_to_casts(step, name, record, groups, rule, findings);
  const auto has_scale = [](const QuantizerEntry& entry) { return entry.has_scale; };
  const bool follows_rule =
      rule.is(Scaling::Kind::kFromAmax) || (rule.is(Scaling::Kind::kDelayed) && from_start);
  return follows_rule && std::any_of(entries.begin(), entries.end(), has_scale);
}

}  // namespace fp8check
