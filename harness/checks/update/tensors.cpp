// Whole weights through the captured steps. Each update starts from the recorded master, and from
// the recorded state, or else from the state that the steps before it give.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "harness/checks/compare/difference.h"
#include "harness/checks/update/update.h"

namespace fp8check {
namespace {

// The values of one tensor that are not what they should be.
struct WrongValues {
  int64_t count = 0;
  int64_t first = 0;
  std::string values;  // of the first
};

struct TensorUpdate {
  int step;
  const WeightUpdate& update;
  bool follows;  // the update before it is replayed too
  TensorKey result;
  TensorReader master;
  TensorReader grad;
  TensorReader updated;
  std::vector<TensorReader> state;  // empty where it is not recorded
  WrongValues wrong_moves;
  std::array<WrongValues, std::tuple_size_v<OptimizerState>> wrong_state;
  std::vector<double> matrix_moves;  // of a MatrixRule; first, its directions
  double matrix_error = 0;
};

class WeightReplay {
 public:
  WeightReplay(const std::string& name, const UpdateFacts& facts, ReplayedTensors& result)
      : name_(name),
        facts_(facts),
        record_(facts.input.record),
        first_(*facts.masters.at(name)),
        result_(result) {}

  // Steps come in order. Gives whether this one can be replayed.
  bool add(int step, const WeightUpdate* update) {
    const bool follows = std::exchange(has_state_, false) && last_step_ + 1 == step;
    last_step_ = step;
    const TensorKey next{step + 1, name_, Role::kMaster};
    const TensorKey own{step, name_, Role::kUpdated};
    const TensorKey& result = record_.tensors.contains(own) ? own : next;
    const Tensor* master = fitting({step, name_, Role::kMaster});
    const Tensor* updated = fitting(result);
    if (master == nullptr || updated == nullptr) return false;
    const bool is_exempt = facts_.is_also_changed(name_);
    if (result == own && step != facts_.stated.restart_after && !is_exempt) {
      require_unchanged(next, *updated, fitting(next),
                        "the master is not what the last update gave");
    }
    if (result == next && is_exempt) return false;
    if (update == nullptr || update->is_frozen) {
      if (!is_exempt) require_unchanged(result, *master, updated, why_frozen(step));
      has_state_ = follows;
      return false;
    }
    const Tensor* grad = fitting({step, name_, Role::kGrad});
    if (update->algorithm == nullptr || !update->clip_factor || grad == nullptr) return false;
    if (update->rule.matrix && !can_replay_matrix(*update)) return false;
    std::vector<TensorReader> state = recorded_state(step, update->rule);
    if (!follows && !update->starts_from_zero && state.size() != update->rule.state.size())
      return false;
    updates_.push_back({step, *update, follows && !update->starts_from_zero, result,
                        TensorReader(*master), TensorReader(*grad), TensorReader(*updated),
                        std::move(state)});
    if (update->rule.matrix) result_.matrix_steps.insert(step);
    // Our own copy of a state that loses values would soon part from the trainer's.
    has_state_ = !update->rounding.loses_state;
    return true;
  }

  // Moves that take the whole matrix are found in a first pass, whose findings do not count.
  void run() {
    const auto has_matrix = [](const TensorUpdate& each) {
      return each.update.rule.matrix.has_value();
    };
    if (std::ranges::any_of(updates_, has_matrix)) {
      advance_all();
      for (TensorUpdate& update : updates_) find_matrix_moves(update);
      has_matrix_moves_ = true;
    }
    advance_all();
    for (TensorUpdate& update : updates_) {
      if (report(update)) return;
    }
  }

 private:
  void advance_all() {
    for_each_chunk(first_.count(), [&](int64_t global, int64_t length) {
      for (size_t i = 0; i < updates_.size(); ++i) {
        advance(updates_[i], i + 1 < updates_.size() && updates_[i + 1].follows, global, length);
      }
    });
  }

  bool can_replay_matrix(const WeightUpdate& update) {
    constexpr double kMostProducts = 0x1p28;  // in one of the iteration's products
    const Extents& shape = first_.shape;
    const bool is_coarse = !update.rule.matrix || !update.rule.matrix->moves ||
                           update.rounding.of_move > 1e-3 || update.rounding.of_grad > 1e-3;
    const char* obstacle =
        shape.size() != 2 ? "it is not a matrix"
        : is_coarse       ? "it is orthogonalized in 16 bits, whose rounding decides the result"
        : first_.excerpt_of || static_cast<double>(first_.count()) *
                                       static_cast<double>(std::min(shape[0], shape[1])) >
                                   kMostProducts
            ? "it is too large to be orthogonalized here"
            : nullptr;
    if (obstacle != nullptr) result_.left_out[obstacle].insert(name_);
    return obstacle == nullptr;
  }

  void find_matrix_moves(TensorUpdate& update) const {
    update.wrong_moves = {};
    update.wrong_state = {};
    if (const std::optional<MatrixRule>& rule = update.update.rule.matrix) {
      const double size = rule->moves(update.matrix_moves, first_.shape[0], first_.shape[1]);
      update.matrix_error = update.update.rounding.of_move * std::abs(size);
    }
  }

  // Null where it is not there to be used. A gap is for `replicas` to report.
  const Tensor* fitting(const TensorKey& key) {
    const Tensor* tensor = record_.whole_tensor(key);
    if (tensor == nullptr || tensor->shape == first_.shape) return tensor;
    if (std::exchange(has_misfit_, true)) return nullptr;
    facts_.input.findings.add(
        key, std::nullopt,
        fmt::format("`{}` has the shape {}, but the first master has {}", key.role,
                    extents_text(tensor->shape), extents_text(first_.shape)));
    return nullptr;
  }

  std::vector<TensorReader> recorded_state(int step, const UpdateRule& rule) {
    std::vector<TensorReader> readers;
    for (const std::string& role : rule.state) {
      const Tensor* tensor = fitting({step, name_, Role::named(role)});
      if (tensor == nullptr) return {};
      readers.emplace_back(*tensor);
    }
    return readers;
  }

  std::string why_frozen(int step) const {
    if (record_.skipped.contains(step))
      return fmt::format("the weight changed, though step {} was skipped", step);
    return fmt::format("the weight changed, though step {} {}", step,
                       record_.tensors.contains({step, name_, Role::kGrad})
                           ? "has no update for it"
                           : "has no `grad` for it");
  }

  void require_unchanged(const TensorKey& key, const Tensor& before, const Tensor* after,
                         const std::string& message) const {
    if (after == nullptr) return;
    const ValueDifference found = value_difference(*after, before, 0);
    if (found.beyond == 0) return;
    facts_.input.findings.add(
        key, TensorReader(*after).rank_at(found.at),
        fmt::format("{}\n{} of {} values differ; worst at {}: {} became {}", message,
                    with_commas(found.beyond), with_commas(before.count()),
                    position_text(before.shape, found.at), found.theirs, found.ours));
  }

  void take_state(TensorUpdate& update, int64_t global, int64_t length) {
    if (!update.follows) std::fill_n(states_.begin(), length, ReplayedState());
    const bool is_known = update.follows || update.update.starts_from_zero;
    Chunk<double> recorded;
    for (size_t slot = 0; slot < update.state.size(); ++slot) {
      update.state[slot].values(global, length, recorded.data());
      WrongValues& wrong = update.wrong_state[slot];
      for (int64_t i = 0; i < length; ++i) {
        const double expected = std::exchange(states_[i].value[slot], recorded[i]);
        const double error = std::exchange(states_[i].error[slot], 0);
        if (!is_known || std::abs(recorded[i] - expected) <= error || wrong.count++ > 0) continue;
        wrong = {1, global + i, fmt::format("{}, expected {}", recorded[i], expected)};
      }
    }
  }

  void advance(TensorUpdate& update, bool is_followed, int64_t global, int64_t length) {
    take_state(update, global, length);
    Chunk<double> master;
    Chunk<double> grad;
    Chunk<double> updated;
    update.master.values(global, length, master.data());
    update.grad.values(global, length, grad.data());
    update.updated.values(global, length, updated.data());
    const WeightUpdate& planned = update.update;
    const double factor = planned.clip_factor.value_or(1);
    const double grad_rounding = factor == 1 ? 0 : planned.rounding.of_grad + facts_.norm_rounding;
    for (int64_t i = 0; i < length; ++i) {
      const double applied = grad[i] * factor;
      const ElementUpdate element{planned.rule, planned.rounding, master[i], applied,
                                  grad_rounding * std::abs(applied)};
      double more = 0;
      double without_matrix = updated[i];
      if (const std::optional<MatrixRule>& matrix = planned.rule.matrix) {
        if (!has_matrix_moves_) {
          update.matrix_moves.push_back(
              matrix->direction(applied, element.state_after(states_[i]).value));
        }
        more = update.matrix_moves[global + i];
        // In this order, a tiny weight is not held to less than the rounding of its large move.
        const double plain = master[i] + element.move_from(states_[i]);
        const double apart = updated[i] - plain - more;
        without_matrix =
            plain + (apart - std::clamp(apart, -update.matrix_error, update.matrix_error));
      }
      if (!element.may_give(without_matrix, states_[i]) && update.wrong_moves.count++ == 0) {
        update.wrong_moves = {
            1, global + i,
            fmt::format("{} moved by {}, expected {}", master[i], updated[i] - master[i],
                        element.move_from(states_[i]) + more)};
      }
      if (is_followed) states_[i] = element.state_after(states_[i]);
    }
  }

  // Gives whether anything was wrong.
  bool report(TensorUpdate& update) const {
    const auto add = [&](const TensorKey& key, TensorReader& holder, const WrongValues& wrong,
                         const std::string& what) {
      facts_.input.findings.add(
          key, holder.rank_at(wrong.first),
          fmt::format("{} of {} values {}\nfirst at {}: {}", with_commas(wrong.count),
                      with_commas(first_.count()), what, position_text(first_.shape, wrong.first),
                      wrong.values));
      return true;
    };
    for (size_t slot = 0; slot < update.state.size(); ++slot) {
      if (update.wrong_state[slot].count == 0) continue;
      const Role role = Role::named(update.update.rule.state[slot]);
      return add({update.step, name_, role}, update.state[slot], update.wrong_state[slot],
                 fmt::format("of `{}` are not what the updates before gave", role));
    }
    return update.wrong_moves.count > 0 &&
           add(update.result, update.updated, update.wrong_moves,
               fmt::format("are not {}'s update of step {}", update.update.algorithm->title,
                           update.step));
  }

  const std::string& name_;
  const UpdateFacts& facts_;
  const Record& record_;
  const Tensor& first_;
  ReplayedTensors& result_;
  int last_step_ = 0;
  bool has_state_ = false;  // after last_step_
  bool has_misfit_ = false;
  bool has_matrix_moves_ = false;
  std::vector<TensorUpdate> updates_;
  Chunk<ReplayedState> states_;
};

}  // namespace

ReplayedTensors replay_tensors(const WeightUpdates& updates, const UpdateFacts& facts) {
  ReplayedTensors replayed;
  for (const auto& [name, first] : facts.masters) {
    WeightReplay replay(name, facts, replayed);
    for (const auto& [step, by_name] : updates) {
      const auto update = by_name.find(name);
      if (replay.add(step, update != by_name.end() ? &update->second : nullptr))
        replayed.steps.insert(step);
    }
    replay.run();
  }
  return replayed;
}

}  // namespace fp8check
