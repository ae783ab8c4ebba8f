#pragma once

#include <optional>

#include "model/core_attention.h"
#include "model/linear.h"
#include "model/norm.h"

namespace reference {

// Causal grouped-query attention, with its two projections.
class Attention {
 public:
  Attention(ModelState& state, Section& section);

  Tensor forward(const Tensor& x, const Pass& pass);
  Tensor backward(const Tensor& dy, const Pass& pass);

 private:
  Rank& rank_;
  HeadLayout layout_;
  Linear qkv_;
  std::optional<Norm> q_norm_;
  std::optional<Norm> k_norm_;
  std::optional<Rope> rope_;
  std::unique_ptr<CoreAttention> core_;
  Linear proj_;
};

}  // namespace reference
