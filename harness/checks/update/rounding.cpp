#include "harness/checks/update/rounding.h"

#include <algorithm>
#include <cmath>

namespace fp8check {
namespace {

constexpr double kSingleEpsilon = 0x1p-23;
constexpr double kSmallestSingle = 0x1p-125;  // a GPU may flush what is below

struct TypeRounding {
  double of_value;  // after an update has rounded it a few times
  double of_sum;
};

TypeRounding rounding_in(Dtype dtype) {
  switch (dtype) {
    case Dtype::kF64:
      return {1e-14, 1e-9};
    case Dtype::kF32:
      return {5e-7, 1e-4};
    case Dtype::kF16:
      return {3 * 0x1p-11, 3 * 0x1p-11};
    case Dtype::kBf16:
      return {3 * 0x1p-8, 3 * 0x1p-8};
    default:  // of 8 bits, in which nothing is computed
      return {0.25, 1e-4};
  }
}

void raise_to(double& share, double least) {
  share = std::max(share, least);
}

}  // namespace

Rounding Rounding::of_numerics(bool exact) {
  Rounding rounding;
  rounding.allow_master(exact ? Dtype::kF64 : Dtype::kF32);
  return rounding;
}

// Without a word on them, the state and the gradient have the master's type.
void Rounding::allow_master(Dtype dtype) {
  raise_to(of_weight, rounding_in(dtype).of_value);
  for (double* share : {&of_move, &of_state, &of_grad}) raise_to(*share, rounding_in(dtype).of_sum);
  if (dtype != Dtype::kF16) return;
  smallest_weight = 0x1p-23;
  loses_state = true;
}

void Rounding::allow_state(Dtype dtype) {
  const TypeRounding type = rounding_in(dtype);
  raise_to(of_move, type.of_sum);
  raise_to(of_state, std::max(type.of_value, type.of_sum));
  loses_state |= dtype != Dtype::kF64 && dtype != Dtype::kF32 && dtype != Dtype::kBf16;
}

void Rounding::allow_grad(Dtype dtype) {
  raise_to(of_grad, rounding_in(dtype).of_sum);
}

// A kernel takes its settings as fp32 numbers.
void Rounding::allow_settings(const UpdateRule& rule) {
  if (of_move < kSingleEpsilon || !std::isfinite(rule.amplification)) return;
  raise_to(of_move, kSingleEpsilon * rule.amplification / 2);
  raise_to(of_state, of_move);
}

double ElementUpdate::move_from(const ReplayedState& state) const {
  OptimizerState value = state.value;
  return rule.move(master, grad, value);
}

// Terms may cancel, so each input is moved by its own error to see what that does.
bool ElementUpdate::may_give(double updated, const ReplayedState& state) const {
  const double move = move_from(state);
  const double difference = std::abs(updated - master - move);
  double allowed = rounding.of_weight * std::max(std::abs(master), std::abs(master + move)) +
                   rounding.smallest_weight + rounding.of_move * std::abs(move);
  if (difference <= allowed) return true;

  OptimizerState undecayed = state.value;
  allowed += rounding.of_move * std::abs(rule.move(0, grad, undecayed));
  for (size_t input = 0; input <= rule.state.size(); ++input) {
    double effect = 0;
    for (const double sign : {-1, 1}) {
      OptimizerState moved = state.value;
      double moved_grad = grad;
      if (input == rule.state.size()) {
        moved_grad += sign * (grad_error + rounding.of_move * std::abs(grad));
      } else {
        moved[input] += sign * (state.error[input] + rounding.of_move * std::abs(moved[input]));
      }
      effect = std::fmax(effect, std::abs(rule.move(master, moved_grad, moved) - move));
    }
    allowed += effect;
  }
  return difference <= allowed;
}

ReplayedState ElementUpdate::state_after(const ReplayedState& state) const {
  ReplayedState after{state.value};
  rule.move(master, grad, after.value);
  OptimizerState by_grad = state.value;
  rule.move(master, grad + grad_error + rounding.of_move * std::abs(grad), by_grad);
  OptimizerState by_state = state.value;
  for (size_t i = 0; i < rule.state.size(); ++i) by_state[i] += state.error[i];
  rule.move(master, grad, by_state);
  for (size_t i = 0; i < rule.state.size(); ++i) {
    after.error[i] =
        std::abs(by_grad[i] - after.value[i]) + std::abs(by_state[i] - after.value[i]) +
        rounding.of_state * std::max(std::abs(state.value[i]), std::abs(after.value[i])) +
        kSmallestSingle;
  }
  return after;
}

}  // namespace fp8check
