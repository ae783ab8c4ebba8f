#pragma once

#include <memory>

#include "model/window.h"

namespace reference {

// Attention between its two projections, for this rank's heads and tokens. Under context
// parallelism it is the only part of a layer that needs the other ranks' tokens.
class CoreAttention {
 public:
  virtual ~CoreAttention() = default;

  // The context has the queries' shape.
  virtual Tensor forward(const Heads& heads, const Pass& pass) = 0;
  virtual Heads backward(const Tensor& d_context, const Pass& pass) = 0;
};

// The form that `cp` and `cp_comm` ask for. `name` is the dropout's.
std::unique_ptr<CoreAttention> make_core_attention(Rank& rank, const std::string& name);

}  // namespace reference
