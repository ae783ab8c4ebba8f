// Replays one element's update, within the rounding of a correct trainer.
#pragma once

#include "harness/checks/update/algorithm.h"
#include "harness/record/formats.h"

namespace fp8check {

// Each is a share of what it names.
struct Rounding {
  // Of a trainer that keeps everything in float64, or in fp32.
  static Rounding of_numerics(bool exact);
  // These widen it for a value that is kept in a narrower type.
  void allow_master(Dtype dtype);
  void allow_state(Dtype dtype);
  void allow_grad(Dtype dtype);
  void allow_settings(const UpdateRule& rule);

  // Orders by the first share that differs.
  bool operator<(const Rounding& other) const {
    return std::pair(of_weight, of_move) < std::pair(other.of_weight, other.of_move);
  }

  double of_weight = 0;
  double of_move = 0;
  double of_state = 0;
  double of_grad = 0;
  double smallest_weight = 0;  // absolute: the spacing of the master's subnormals
  // The state's type has so narrow a range that single values are lost, by a scale that we lack.
  bool loses_state = false;
};

// The harness's own copy of an element's state, and how far the trainer's may be from it.
struct ReplayedState {
  OptimizerState value{};
  OptimizerState error{};
};

struct ElementUpdate {
  const UpdateRule& rule;
  const Rounding& rounding;
  double master;
  double grad;  // after clipping
  double grad_error = 0;

  double move_from(const ReplayedState& state) const;
  // Whether a correct trainer with this state may arrive at `updated`.
  bool may_give(double updated, const ReplayedState& state) const;
  ReplayedState state_after(const ReplayedState& state) const;
};

}  // namespace fp8check
