// The sampled elements of the `update` lines. They are named by their place in the global tensor,
// so their state is carried across a resume on any layout.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "harness/checks/update/clipping.h"
#include "harness/checks/update/sample_faults.h"
#include "harness/checks/update/update.h"

namespace fp8check {
namespace {

constexpr const char* kLostStateHint =
    "the optimizer's state was lost or reset; if that is meant, state `restart_after` under "
    "`optimizer`";

// What a step left of one element.
struct ElementState {
  int step = 0;  // 0: none did
  int rank = 0;
  double master = 0;
  std::optional<ReplayedState> state;  // absent where it is unknown
};

// Several ranks may update one element, each from what the step before left.
struct ElementHistory {
  ElementState before;
  ElementState after;
};

struct WeightHistory {
  std::map<int64_t, ElementHistory> elements;
  int last_update = 0;           // the step; 0: none
  std::optional<int64_t> count;  // of updates up to that one

  // Of the step in hand.
  int step = 0;
  const OptimizerGroup* group = nullptr;
  WeightUpdate update;
};

using Histories = std::map<std::string, WeightHistory>;

// NaN stands for a value that a row lacks.
std::optional<double> if_given(std::optional<double> value) {
  return value && !std::isnan(*value) ? value : std::nullopt;
}

double element_of(const Tensor& tensor, int64_t index) {
  double value = 0;
  TensorReader(tensor).values(index, 1, &value);
  return value;
}

// One step of one phase.
class StepReplay {
 public:
  // `has_tensors`: the record's tensors of this step are this phase's.
  StepReplay(int step, const PhaseRecord& phase, bool has_tensors, const UpdateFacts& facts,
             Histories& histories, SampledUpdates& result)
      : step_(step),
        phase_(phase),
        has_tensors_(has_tensors),
        facts_(facts),
        histories_(histories),
        result_(result),
        faults_(step, facts) {}

  void run(const std::vector<RankUpdate>& lines) {
    for (const RankUpdate& line : lines) {
      const Clipping clipping(line, norm(), facts_.norm_rounding);
      if (line.clip && !norm()) result_.clipped_by_unknown_norm = true;
      for (const OptimizerGroup& group : line.groups) {
        for (const std::string& name : *group.names) begin_weight(name, group, line, clipping);
      }
      for (int64_t row = 0; row < line.sample_count(); ++row) replay_row(line, row, clipping);
    }
    for (auto& [name, history] : histories_) finish_weight(name, history);
    faults_.report();
  }

 private:
  std::optional<double> norm() const {
    const auto reported = phase_.metrics.find("grad_norm");
    if (reported != phase_.metrics.end() && reported->second.contains(step_)) {
      return reported->second.at(step_).value;
    }
    if (has_tensors_ && facts_.norms.contains(step_)) return if_given(facts_.norms.at(step_));
    return std::nullopt;
  }

  bool restarts_since(int earlier_step) const {
    const int restart = facts_.stated.restart_after;
    return restart > 0 && earlier_step <= restart && restart < step_;
  }

  void begin_weight(const std::string& name, const OptimizerGroup& group, const RankUpdate& line,
                    const Clipping& clipping) {
    WeightHistory& history = histories_[name];
    if (history.step == step_) {
      if (group.algorithm != history.group->algorithm ||
          group.settings != history.group->settings || group.count != history.group->count) {
        faults_.add_for_weight(name, Role::kUpdated, line.rank,
                               "ranks update this weight with different settings\n" +
                                   settings_text(group) + " here, and " +
                                   settings_text(*history.group));
      }
      return;
    }
    history.step = step_;
    history.group = &group;
    WeightUpdate& update = history.update;
    update = {.is_frozen = group.is_frozen() || phase_.skipped.contains(step_),
              .rounding = facts_.rounding_of(name),
              .clip_factor = clipping.factor()};
    if (const auto dtype = line.dtype_of("master")) update.rounding.allow_master(*dtype);
    if (const auto dtype = line.dtype_of("grad")) update.rounding.allow_grad(*dtype);
    if (update.is_frozen) return;
    const Algorithm* algorithm = algorithm_named(group.algorithm);
    if (algorithm == nullptr) {
      leave_out(name, fmt::format("fp8check cannot replay `{}`", group.algorithm));
    } else if (!group.settings.contains("lr")) {
      faults_.add_for_weight(name, Role::kUpdated, line.rank,
                             "its group in the `update` line has no `lr`");
    } else {
      choose_rule(name, *algorithm, line, history);
    }
    history.last_update = step_;
  }

  void choose_rule(const std::string& name, const Algorithm& algorithm, const RankUpdate& line,
                   WeightHistory& history) {
    const OptimizerGroup& group = *history.group;
    const auto rule_at = [&](int64_t count) {
      return algorithm.rule({group.settings, group.settings.at("lr"), count});
    };
    const bool restarts = restarts_since(history.last_update);
    std::optional<int64_t> count = restarts ? 0 : history.count;
    if (count && group.count && rule_at(0).keeps_count) {
      // A fused optimizer counts for a whole group, so also the steps in which this weight was
      // idle.
      const std::set<int>& skipped = facts_.input.record.skipped;
      const int since = restarts ? facts_.stated.restart_after : history.last_update;
      const int64_t idle =
          step_ - since - 1 - std::distance(skipped.upper_bound(since), skipped.lower_bound(step_));
      if (*group.count < *count || *group.count > *count + idle) {
        faults_.add_for_weight(
            name, Role::named(rule_at(0).state.at(0)), line.rank,
            fmt::format("the optimizer counts {} before this one, but there were {}\n{}",
                        counted(*group.count, "update"), *count, state_hint(restarts)));
      }
      count = group.count;
    }
    if (!count) count = group.count;
    if (!count) count = assumed_count(name, rule_at(0), line);
    if (!count)
      return leave_out(name, "its state does not start from zero, and the lines have no `count`");
    history.count = *count + 1;
    WeightUpdate& update = history.update;
    update.algorithm = &algorithm;
    update.rule = rule_at(*count);
    update.starts_from_zero = restarts || (*count == 0 && history.last_update == 0);
    for (const std::string& column : update.rule.state) {
      if (const auto dtype = line.dtype_of(column)) update.rounding.allow_state(*dtype);
    }
    update.rounding.allow_settings(update.rule);
    result_.widest = std::max(result_.widest, update.rounding);
    result_.loses_state |= update.rounding.loses_state;
  }

  // For a weight's first update in lines that have no `count`. A run may begin at a checkpoint.
  std::optional<int64_t> assumed_count(const std::string& name, const UpdateRule& rule,
                                       const RankUpdate& line) const {
    bool is_used = !facts_.input.record.phases[0].steps.contains(1);
    for (const std::string& column : rule.state) {
      for (int64_t row = 0; row < line.sample_count() && !is_used; ++row) {
        is_used =
            *line.sample(row).name == name && if_given(line.value(row, column)).value_or(0) != 0;
      }
    }
    if (!is_used) return 0;
    return rule.keeps_count ? std::nullopt : std::optional(1);
  }

  static const char* state_hint(bool restarts) {
    return restarts ? "the manifest's `restart_after` says that the state starts from zero here"
                    : kLostStateHint;
  }

  void leave_out(const std::string& name, const std::string& reason) {
    result_.left_out[reason].insert(name);
  }

  void replay_row(const RankUpdate& line, int64_t row, const Clipping& clipping) {
    const UpdateSample sample = line.sample(row);
    WeightHistory& history = histories_.at(*sample.name);
    const WeightUpdate& update = history.update;
    if (!faults_.begin_sample(sample, line.rank)) return;
    ElementHistory& element = history.elements[sample.index];
    const bool is_first_copy = element.after.step != step_;
    if (is_first_copy) element.before = element.after;
    require_same_master(sample, element.before);
    require_recorded(sample, Role::kMaster, sample.master, 0);

    std::optional<ReplayedState> state = element.before.state;
    if (update.is_frozen) {
      faults_.require(same_number(sample.updated, sample.master), Role::kUpdated,
                      phase_.skipped.contains(step_) ? "moved, though the step was skipped"
                                                     : "moved, though the weight has no gradient",
                      sample.updated, sample.master);
    } else {
      state = replay_element(line, row, sample, clipping, update, state);
    }
    if (is_first_copy) {
      element.after = {step_, line.rank, sample.updated, state};
    } else {
      faults_.require(same_number(sample.updated, element.after.master), Role::kUpdated,
                      "differ from another rank's update of them", sample.updated,
                      element.after.master);
    }
  }

  void require_same_master(const UpdateSample& sample, const ElementState& before) {
    if (before.step == 0 || same_number(sample.master, before.master)) return;
    if (restarts_since(before.step) &&
        facts_.may_be_reloaded(*sample.name, before.master, sample.master))
      return;
    faults_.require(facts_.is_also_changed(*sample.name), Role::kMaster,
                    "are not what the last update gave", sample.master, before.master,
                    before.step < *phase_.steps.begin()
                        ? "the checkpoint did not bring the weight back"
                        : "if the trainer changes this weight outside its optimizer, list it in "
                          "`also_changed` under `optimizer`");
  }

  // A sample is the trainer's word; this holds it to its tensor.
  void require_recorded(const UpdateSample& sample, const Role& role, double value, double share) {
    const Tensor* tensor =
        has_tensors_ ? facts_.input.record.whole_tensor({step_, *sample.name, role}) : nullptr;
    if (tensor == nullptr || tensor->excerpt_of || sample.index >= tensor->count()) return;
    const double recorded = element_of(*tensor, sample.index);
    faults_.require(
        same_number(value, recorded) || std::abs(value - recorded) <= share * std::abs(recorded),
        role, "in the `update` line are not the recorded tensor's", value, recorded);
  }

  // Gives the state after the update.
  std::optional<ReplayedState> replay_element(const RankUpdate& line, int64_t row,
                                              const UpdateSample& sample, const Clipping& clipping,
                                              const WeightUpdate& update,
                                              const std::optional<ReplayedState>& carried) {
    const double of_grad = update.rounding.of_grad;
    const std::optional<double> grad = if_given(sample.grad);
    std::optional<double> applied = if_given(sample.applied);
    double grad_error = 0;
    if (grad) require_recorded(sample, Role::kGrad, *grad, of_grad);
    if (grad && applied) {
      faults_.require(clipping.may_give(*applied, *grad, of_grad), Role::kGrad, clipping.fault(),
                      *applied, *grad * clipping.expected_factor());
    } else if (grad && update.clip_factor) {
      applied = *grad * *update.clip_factor;
      if (*update.clip_factor != 1)
        grad_error = (of_grad + facts_.norm_rounding) * std::abs(*applied);
    }
    faults_.require(std::isfinite(sample.updated), Role::kUpdated, "are not finite", sample.updated,
                    sample.master);
    if (update.algorithm == nullptr) return std::nullopt;
    const std::optional<ReplayedState> state = state_before(line, row, sample, update, carried);
    if (!applied || !state) {
      leave_out(*sample.name,
                applied ? "the lines lack the optimizer's state, and it does not start from zero"
                        : "the lines lack the gradient as it was applied");
      return std::nullopt;
    }
    const ElementUpdate element{update.rule, update.rounding, sample.master, *applied, grad_error};
    if (update.rule.matrix) {  // a sample shows only its state
      result_.moved_as_matrices.insert(*sample.name);
      return element.state_after(*state);
    }
    const bool holds = element.may_give(sample.updated, *state);
    const bool own_state = std::any_of(state->error.begin(), state->error.end(),
                                       [](double error) { return error > 0; });
    faults_.count(holds, own_state && update.rounding.loses_state, Role::kUpdated, [&] {
      return SampleFault{fmt::format("are not {}'s update", update.algorithm->title),
                         fmt::format("{} moved by {}, expected {}", sample.master,
                                     sample.updated - sample.master, element.move_from(*state)),
                         settings_text(*sample.group)};
    });
    result_.replayed_steps.insert(step_);
    result_.replayed_weights.insert(*sample.name);
    return element.state_after(*state);
  }

  // The line's own state, once it is held to ours; or ours, where the line has none.
  std::optional<ReplayedState> state_before(const RankUpdate& line, int64_t row,
                                            const UpdateSample& sample, const WeightUpdate& update,
                                            const std::optional<ReplayedState>& carried) {
    const bool is_known = update.starts_from_zero || carried;
    ReplayedState state =
        update.starts_from_zero ? ReplayedState() : carried.value_or(ReplayedState());
    for (size_t slot = 0; slot < update.rule.state.size(); ++slot) {
      const std::string& column = update.rule.state[slot];
      const std::optional<double> stated = if_given(line.value(row, column));
      if (!stated && !is_known) return std::nullopt;
      if (!stated) continue;
      const Role role = Role::named(column);
      require_recorded(sample, role, *stated, update.rounding.of_state);
      const double expected = std::exchange(state.value[slot], *stated);
      const double error = std::exchange(state.error[slot], 0);
      if (!is_known || (expected == 0 && *stated == 0)) continue;
      faults_.count(std::abs(*stated - expected) <= error, update.rounding.loses_state, role, [&] {
        return SampleFault{fmt::format("of `{}` are not what the updates before gave", column),
                           fmt::format("{}, expected {}", *stated, expected),
                           *stated == 0 || update.starts_from_zero
                               ? state_hint(update.starts_from_zero && carried)
                               : ""};
      });
    }
    return state;
  }

  void finish_weight(const std::string& name, WeightHistory& history) {
    const bool is_listed = history.step == step_;
    if (is_listed && has_tensors_) result_.captured[step_][name] = history.update;
    if (is_listed && !history.update.is_frozen) require_all_samples(name, history);
    const Tensor* updated =
        has_tensors_ ? facts_.input.record.whole_tensor({step_, name, Role::kUpdated}) : nullptr;
    if (updated == nullptr || facts_.is_also_changed(name)) return;
    for (const auto& [index, element] : history.elements) {
      const UpdateSample sample{.name = &name, .index = index};
      if (restarts_since(element.after.step) || !faults_.begin_sample(sample, element.after.rank))
        continue;
      require_recorded(sample, Role::kUpdated, element.after.master, 0);
    }
  }

  void require_all_samples(const std::string& name, const WeightHistory& history) {
    const auto master = facts_.masters.find(name);
    if (master == facts_.masters.end()) return;
    for (const int64_t index : sampled_indices(master->second->whole_count())) {
      const auto element = history.elements.find(index);
      if (element != history.elements.end() && element->second.after.step == step_) continue;
      return faults_.add_for_weight(
          name, Role::kUpdated, std::nullopt,
          fmt::format("no rank's optimizer holds the element {}",
                      position_text(master->second->whole_shape(), index)));
    }
  }

  int step_;
  const PhaseRecord& phase_;
  bool has_tensors_;
  const UpdateFacts& facts_;
  Histories& histories_;
  SampledUpdates& result_;
  SampleFaults faults_;
};

// A rank that writes `update` lines writes one at every step that is not skipped.
void require_lines(const PhaseRecord& phase, Findings& findings) {
  std::map<int, std::set<int>> steps_by_rank;
  for (const auto& [step, lines] : phase.updates) {
    for (const RankUpdate& line : lines) steps_by_rank[line.rank].insert(step);
  }
  if (steps_by_rank.empty()) steps_by_rank[0] = {};
  for (const int step : phase.steps) {
    for (const auto& [rank, steps] : steps_by_rank) {
      if (steps.contains(step) || phase.skipped.contains(step)) continue;
      return findings.add(
          {.step = step,
           .rank = rank,
           .message = "the step has no `update` line, and is not marked as skipped"});
    }
  }
}

}  // namespace

SampledUpdates replay_samples(const UpdateFacts& facts) {
  const std::vector<PhaseRecord>& phases = facts.input.record.phases;
  std::map<int, Histories> checkpoints;  // by the step at which a phase goes on from each
  for (const PhaseRecord& phase : phases) {
    if (!phase.steps.empty()) checkpoints[*phase.steps.begin()];
  }
  SampledUpdates result;
  std::set<std::string> listed;
  for (auto phase = phases.begin(); phase != phases.end(); ++phase) {
    if (phase->steps.empty()) continue;
    require_lines(*phase, facts.input.findings);
    Histories histories = checkpoints.at(*phase->steps.begin());
    for (const int step : phase->steps) {
      const bool is_repeated = std::any_of(phase + 1, phases.end(), [&](const PhaseRecord& later) {
        return later.steps.contains(step);
      });
      const bool has_tensors = !is_repeated && facts.captured.contains(step);
      const auto lines = phase->updates.find(step);
      if (lines == phase->updates.end() && !phase->skipped.contains(step)) return result;
      if (has_tensors) result.captured[step];
      const std::vector<RankUpdate> none;
      StepReplay(step, *phase, has_tensors, facts, histories, result)
          .run(lines != phase->updates.end() ? lines->second : none);
      if (checkpoints.contains(step + 1)) checkpoints[step + 1] = histories;
    }
    for (const auto& [name, history] : histories) {
      listed.insert(name);
      if (history.last_update > 0 && history.elements.empty())
        result.left_out["it is never sampled"].insert(name);
    }
  }
  for (const auto& [name, grad] : facts.grads) {
    if (!listed.contains(name))
      result.left_out["it has a gradient, but is in no optimizer"].insert(name);
  }
  return result;
}

}  // namespace fp8check
