// One quantizer's entries in the `scales` lines, against the recipe and the recorded tensors.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <span>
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

// Ranks in one group share their amax. As in TransformerEngine, NaN is passed over.
std::map<uint32_t, float> amax_by_group(EntrySpan turn) {
  std::map<uint32_t, float> amax;
  for (const QuantizerEntry& entry : turn)
    amax[entry.group] = std::fmax(amax[entry.group], entry.amax);
  return amax;
}

std::optional<EntryFault> replay_delayed(EntrySpan entries, const Quantization& rule) {
  std::map<uint32_t, DelayedScale> states;
  const int first_step = entries[0].step;
  while (!entries.empty()) {
    const EntrySpan turn = take_turn(entries);
    const std::map<uint32_t, float> amax = amax_by_group(turn);
    for (const auto& [group, value] : amax) {
      // A group that a resume on another layout brings goes on from the saved state.
      const bool inherits = turn[0].step > first_step && !states.empty();
      if (!states.contains(group))
        states[group] = inherits ? states.begin()->second : DelayedScale();
    }
    for (const QuantizerEntry& entry : turn) {
      const DelayedScale& state = states[entry.group];
      if (amax.at(entry.group) == 0 || (entry.has_scale && entry.scale == state.scale())) continue;
      const std::string reason = state.amax() == 0
                                     ? "it starts at"
                                     : fmt::format("the history's amax of {} gives", state.amax());
      return EntryFault{
          entry,
          fmt::format(
              "the scale does not follow the recipe `delayed`\nit is {}, but {} {}{}", entry.scale,
              reason, state.scale(),
              entry.turn > 0 ? fmt::format(", at update {} of the step", entry.turn + 1) : "")};
    }
    for (const auto& [group, value] : amax) states[group].update(value, turn[0].format, rule);
  }
  return std::nullopt;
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
  if (!entry.has_scale && rule.tile == Tile{0, 0} &&
      rule.tile_for(Role::kFp8Columnwise) == Tile{0, 0}) {
    return fmt::format("there is no single scale, but the recipe `{}` asks for one",
                       rule.scaling->name);
  }
  const float expected = rule.scale_for(entry.amax, entry.format);
  if (!entry.has_scale || entry.scale == expected) return "";
  return fmt::format(
      "the scale does not follow the recipe `{}`\nit is {}, but the amax of {} gives {}",
      rule.scaling->name, entry.scale, entry.amax, expected);
}

std::optional<EntryFault> first_entry_fault(EntrySpan entries, const Quantization& rule,
                                            bool from_start) {
  for (const QuantizerEntry& entry : entries) {
    if (std::string misfit = misfit_of_entry(entry, rule); !misfit.empty())
      return EntryFault{entry, misfit};
  }
  return rule.is(Scaling::Kind::kDelayed) && from_start ? replay_delayed(entries, rule)
                                                        : std::nullopt;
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
              Findings& findings) {
  const Tensor* source = record.whole_tensor(key.in_role(key.role.source()));
  if (source == nullptr || in_step.empty()) return;
  const float real = round_via(source->largest, cast.pieces[0].via);
  const float stated = std::max_element(in_step.begin(), in_step.end(), [](auto& a, auto& b) {
                         return a.amax < b.amax;
                       })->amax;
  // A microbatch need not hold the step's largest value.
  if (cast.description.per_microbatch ? stated >= real : stated == real) return;
  findings.add({key.step, key.name, Role::kAmax}, std::nullopt,
               fmt::format("the largest amax of this step is {}, but the `{}` has {}", stated,
                           key.role.source(), real));
}

void tie_to_casts(int step, const std::string& name, const Record& record, const Quantization& rule,
                  Findings& findings) {
  const QuantizerEntries& entries = record.quantizers.at(name);
  const auto [first, last] = std::equal_range(entries.begin(), entries.end(), QuantizerEntry{step},
                                              [](auto& a, auto& b) { return a.step < b.step; });
  for (auto at = record.tensors.lower_bound({step, name});
       at != record.tensors.end() && at->first.step == step && at->first.name == name; ++at) {
    const auto& [key, cast] = *at;
    if (!cast.holds_fp8()) continue;
    if (!rule.is(Scaling::Kind::kDelayed) ||
        tie_delayed_scale(key, cast, {first, last}, findings)) {
      tie_amax(key, cast, {first, last}, record, findings);
    }
  }
}

}  // namespace

bool check_quantizer(const std::string& name, const Record& record, const std::set<int>& captured,
                     const Quantization& rule, Findings& findings) {
  const QuantizerEntries& entries = record.quantizers.at(name);
  if (entries.empty()) return false;
  // The history of a run that begins at a checkpoint is unknown.
  const bool from_start = record.phases[0].steps.contains(1);
  if (const auto fault = first_entry_fault(entries, rule, from_start)) {
    findings.add({fault->entry.step, name, Role::kAmax}, fault->entry.rank, fault->message);
  }
  for (const int step : captured) tie_to_casts(step, name, record, rule, findings);
  const auto has_scale = [](const QuantizerEntry& entry) { return entry.has_scale; };
  const bool follows_rule =
      rule.is(Scaling::Kind::kFromAmax) || (rule.is(Scaling::Kind::kDelayed) && from_start);
  return follows_rule && std::any_of(entries.begin(), entries.end(), has_scale);
}

}  // namespace fp8check
