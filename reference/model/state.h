#pragma once

#include <deque>
#include <functional>
#include <vector>

#include "fp8/precision.h"
#include "model/observer.h"

namespace reference {

// What one rank's layers share, and through which the rest of the trainer reaches them.
struct ModelState {
  explicit ModelState(Rank& own_rank)
      : rank(own_rank),
        forward_history(rank, "forward", kE4M3),
        backward_history(rank, "backward", gradient_format(rank.config)) {}

  Parameter& add(Parameter parameter) { return parameters.emplace_back(std::move(parameter)); }

  // Every forward pass reads a parameter through this.
  const Tensor& use(const Parameter& parameter, const Pass& pass) {
    before_use(parameter);
    notify(pass, [&](Observer& observer) { observer.on_use(parameter, pass.batch); });
    return parameter.value;
  }

  void accumulate(const Parameter& parameter, const Tensor& gradient, const Pass& pass) const {
    dense::add_to(parameter.grad, gradient);
    if (pass.batch.is_last) after_last_gradient(parameter);
  }

  template <typename Event>
  void notify(const Pass& pass, const Event& event) const {
    if (pass.mode != PassMode::kTrain) return;
    for (Observer* observer : observers) event(*observer);
  }

  Rank& rank;
  std::deque<Parameter> parameters;  // in the order of use
  AmaxHistory forward_history;       // activations and weights
  AmaxHistory backward_history;      // gradients
  std::function<void(const Parameter&)> before_use = [](const Parameter&) {};
  std::function<void(const Parameter&)> after_last_gradient = [](const Parameter&) {};
  std::vector<Observer*> observers;
};

}  // namespace reference
