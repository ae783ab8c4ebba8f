#pragma once

#include "model/state.h"

namespace reference {

struct Routing {
  Tensor choices;        // [tokens, topk]: experts
  Tensor probabilities;  // [tokens, experts], in the wide type; 0 for those not chosen
};

// The `count` columns with the largest scores in each row, as a host tensor. Of scores that differ
// only by the noise of float64 sums the first wins, so that no layout changes a tie.
Tensor choose_largest(const Tensor& scores, int64_t count);

// Megatron's top-k router, on the rank's share of a microbatch's tokens. As there, the auxiliary
// losses add to the gradients, and not to the loss that is reported.
class Router {
 public:
  Router(ModelState& state, const Module& module);
  Router(const Router&) = delete;
  Router& operator=(const Router&) = delete;

  Routing forward(const Tensor& x, const Pass& pass);
  Tensor backward(const Tensor& d_probabilities, const Pass& pass);

 private:
  Tensor scores_of(const Tensor& logits) const;
  Tensor marks_of(const Tensor& choices) const;
  Tensor balancing_gradient(const Tensor& logits, const Tensor& scores);
  Tensor z_gradient(const Tensor& logits);
  void update_expert_bias();

  ModelState& state_;
  Rank& rank_;
  const Config& config_;
  Parameter& weight_;
  Parameter* bias_ = nullptr;
  Tensor expert_bias_;
  Tensor load_;     // [experts], float64: this rank's choices in the step
  Tensor samples_;  // [tokens, micro_batch]: 1 for each token's sample
};

}  // namespace reference
