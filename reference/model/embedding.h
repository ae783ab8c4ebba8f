#pragma once

#include "model/dropout.h"
#include "model/state.h"

namespace reference {

// A [vocab, hidden] weight whose rows are split over TP.
Parameter vocabulary_parameter(const Rank& rank, const Module& module);

// [tokens, the weight's own rows], in the wide type: 1 where the token is that row's.
Tensor own_one_hot(const Rank& rank, const Parameter& weight, const Tensor& tokens);

// Each TP rank looks up the tokens in its share of the vocabulary, and the results are summed.
class Embedding {
 public:
  Embedding(ModelState& state, Section section);

  Tensor forward(const Pass& pass);
  void backward(const Tensor& dy, const Pass& pass);

  Parameter& words() { return words_; }

  // The same weight, for a stage that does not have the embedding.
  static Parameter words_of(const Rank& rank, Section& section);

 private:
  ModelState& state_;
  Rank& rank_;
  Parameter& words_;
  Parameter* positions_ = nullptr;
  Dropout dropout_;
};

}  // namespace reference
