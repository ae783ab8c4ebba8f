#pragma once

#include <string>

#include "model/parameter.h"
#include "model/pass.h"

namespace reference {

// One of the three tensors of one linear layer.
struct Site {
  std::string name;  // LAYER.input, LAYER.weight or LAYER.grad_output
  TensorKind kind;
  Placement placement;
  int64_t order;
};

// Watches training passes; replays and evaluations are not shown. It must change nothing.
class Observer {
 public:
  virtual ~Observer() = default;

  // Once for each microbatch; for a weight, once a step. `values` is undefined for a weight that
  // is kept as FP8 alone.
  virtual void on_tensor(const Site& /*site*/, const Tensor& /*values*/,
                         const Operands& /*operands*/, const Microbatch& /*batch*/) {}

  // The operands are those of fp8/gemm.h.
  virtual void on_gemm(const Site& /*weight*/, GemmKind /*kind*/, const Operand& /*a*/,
                       const Operand& /*b*/, const Microbatch& /*batch*/) {}

  // A forward pass is about to read the parameter.
  virtual void on_use(const Parameter& /*parameter*/, const Microbatch& /*batch*/) {}
};

}  // namespace reference
