#pragma once

#include <optional>

#include "model/dropout.h"
#include "model/heads.h"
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
  Tensor attend(const Heads& heads, const Pass& pass);
  Heads attend_backward(const Tensor& d_context, const Pass& pass);
  Tensor probabilities(const Tensor& q, const Tensor& k) const;

  Rank& rank_;
  HeadLayout layout_;
  double score_scale_;
  bool keeps_probabilities_;
  Tensor causal_mask_;  // [queries * seq, seq], flat
  Linear qkv_;
  std::optional<Norm> q_norm_;
  std::optional<Norm> k_norm_;
  std::optional<Rope> rope_;
  Dropout dropout_;
  Linear proj_;
};

}  // namespace reference
