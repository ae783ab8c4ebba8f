// The part of a Comparison for what the two optimizers did: skipped steps, and their settings.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "harness/checks/compare/comparison.h"

namespace fp8check {
namespace {

struct HeldWeight {
  const RankUpdate* line;
  const OptimizerGroup* group;
};

// By step. Where phases repeat one, the later phase's.
std::map<int, const std::vector<RankUpdate>*> update_lines(const Record& record) {
  std::map<int, const std::vector<RankUpdate>*> lines;
  for (const PhaseRecord& phase : record.phases) {
    for (const auto& [step, of_step] : phase.updates) lines[step] = &of_step;
  }
  return lines;
}

std::map<std::string_view, HeldWeight> updated_weights(const std::vector<RankUpdate>& lines) {
  std::map<std::string_view, HeldWeight> weights;
  for (const RankUpdate& line : lines) {
    for (const OptimizerGroup& group : line.groups) {
      if (group.is_frozen()) continue;
      for (const std::string& name : *group.names)
        weights.try_emplace(name, HeldWeight{&line, &group});
    }
  }
  return weights;
}

std::map<std::string, double> settings_with_clip(const HeldWeight& weight) {
  std::map<std::string, double> settings = weight.group->settings;
  settings["clip"] = weight.line->clip.value_or(0);
  return settings;
}

}  // namespace

// The loss scale at which fp16 overflows depends on how a layout divides the loss.
void Comparison::skips(const Record& ours, const Record& theirs) {
  parted_at_ = ours.first_other_skip(theirs);
  if (parted_at_ == INT32_MAX) return;
  const std::string what =
      ours.skipped.contains(parted_at_)
          ? fmt::format("loss scaling skipped step {}, but not in the {}", parted_at_, other_)
          : fmt::format("loss scaling skipped step {} only in the {}", parted_at_, other_);
  if (!limits_.is_strict() && ours.first_update() < parted_at_) {
    return leave_out(fmt::format("all that follows the loss of step {}", parted_at_), what);
  }
  findings_.add_for_metric(
      "loss_scale", parted_at_,
      limits_.is_strict() ? what
                          : what +
                                ", so no update can be compared\nlayouts may overflow at different "
                                "scales by design: start from a loss scale at which neither does");
}

void Comparison::optimizers(const Record& ours, const Record& theirs) {
  const auto our_lines = update_lines(ours);
  const auto their_lines = update_lines(theirs);
  if (our_lines.empty() != their_lines.empty()) {
    leave_out("the optimizer's settings", "only one of the two writes `update` lines");
  }
  std::set<std::string> reported;
  for (const auto& [step, lines] : our_lines) {
    if (step >= parted_at_ || !their_lines.contains(step)) continue;
    setting_steps_.insert(step);
    const auto their_weights = updated_weights(*their_lines.at(step));
    std::set<std::pair<const OptimizerGroup*, const OptimizerGroup*>> seen;
    for (const auto& [weight, own] : updated_weights(*lines)) {
      const auto other = their_weights.find(weight);
      if (other == their_weights.end() || !seen.emplace(own.group, other->second.group).second)
        continue;
      const std::map<std::string, double> their_settings = settings_with_clip(other->second);
      for (const auto& [name, value] : settings_with_clip(own)) {
        if (!their_settings.contains(name) || limits_.ignores(name)) continue;
        // One of the two may keep it in fp32.
        const double theirs_is = their_settings.at(name);
        const Limit limit = limits_.stated(name).value_or(Limit{2e-7});
        if (std::abs(value - theirs_is) <= limit.of_value * std::abs(theirs_is) + limit.absolute ||
            !reported.insert(name).second) {
          continue;
        }
        findings_.add_for_metric(name, step,
                                 fmt::format("the optimizer's `{}` is {}, and {} in the {}\nfor {}",
                                             name, value, theirs_is, other_, weight),
                                 own.line->rank);
      }
    }
  }
}

}  // namespace fp8check
