#pragma once

#include <deque>
#include <functional>
#include <vector>

#include "model/parameter.h"
#include "model/pass.h"

namespace reference {

// One of the three tensors of one linear layer.
struct Site {
  std::string name;  // LAYER.input, LAYER.weight or LAYER.grad_output
  TensorKind kind;
  Module module;
  Extent cols;  // its rows may differ from call to call
  const ParameterGroups* groups;
  bool is_split_over_tp;
};

// State that no gradient moves. All ranks of the stage have the whole of it.
struct Buffer {
  std::string name;
  Module module;
  Tensor value;                  // a vector
  std::function<void()> update;  // once a step, after the optimizer
};

// Where a tensor enters or leaves a module.
enum class Flow { kInput, kOutput, kGradOutput, kGradInput };

// Watches training passes; evaluations are not shown, and replays only to on_flow. It must change
// nothing.
class Observer {
 public:
  virtual ~Observer() = default;

  // Once for each microbatch; for a weight, once a step. `values` is undefined for a weight that
  // is kept as FP8 alone.
  virtual void on_tensor(const Site& /*site*/, const Extent& /*rows*/, const Tensor& /*values*/,
                         const Operands& /*operands*/, const Microbatch& /*batch*/) {}

  // The operands are those of gemm() in fp8/quantizer.h.
  virtual void on_gemm(const Parameter& /*weight*/, GemmKind /*kind*/, const Operand& /*a*/,
                       const Operand& /*b*/, const Microbatch& /*batch*/) {}

  virtual void on_product(const Parameter& /*weight*/, GemmKind /*kind*/, const Operand& /*a*/,
                          const Operand& /*b*/, const Tensor& /*result*/) {}

  // A forward pass is about to read the parameter.
  virtual void on_use(const Parameter& /*parameter*/, const Microbatch& /*batch*/) {}

  virtual void on_flow(const std::string& /*module*/, Flow /*flow*/, const Tensor& /*values*/,
                       const Pass& /*pass*/) {}

  // One microbatch's part of a parameter's gradient.
  virtual void on_gradient(const Parameter& /*parameter*/, const Tensor& /*gradient*/) {}
};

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
    rank.features.note_computation();
    notify(pass, [&](Observer& observer) { observer.on_use(parameter, pass.batch); });
    return parameter.value;
  }

  void accumulate(const Parameter& parameter, const Tensor& gradient, const Pass& pass) const {
    notify(pass, [&](Observer& observer) { observer.on_gradient(parameter, gradient); });
    dense::add_to(parameter.grad, gradient);
    rank.features.note_computation();
    if (pass.batch.is_last) after_last_gradient(parameter);
  }

  // A module shows what it is given and what it returns, so that a failure can be traced to it.
  Tensor show(const std::string& module, Flow flow, Tensor values, const Pass& pass) const {
    if (pass.mode == PassMode::kEvaluate) return values;
    for (Observer* observer : observers) observer->on_flow(module, flow, values, pass);
    return values;
  }

  template <typename Event>
  void notify(const Pass& pass, const Event& event) const {
    if (pass.mode != PassMode::kTrain) return;
    for (Observer* observer : observers) event(*observer);
  }

  Rank& rank;
  std::deque<Parameter> parameters;  // in the order of use
  std::deque<Buffer> buffers;
  AmaxHistory forward_history;   // activations and weights
  AmaxHistory backward_history;  // gradients
  std::function<void(const Parameter&)> before_use = [](const Parameter&) {};
  std::function<void(const Parameter&)> after_last_gradient = [](const Parameter&) {};
  std::vector<Observer*> observers;
};

}  // namespace reference
