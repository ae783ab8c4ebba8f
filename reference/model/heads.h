#pragma once

#include "model/pass.h"

namespace reference {

// Queries [batch, groups, queries of a group, seq, size]; keys and values have 1 in that place.
struct Heads {
  Tensor q;
  Tensor k;
  Tensor v;
};

// Finds this rank's heads in the output of the fused projection. As in Megatron, its features are
// one query group after another, each with its queries, its key and its value, and are split
// evenly over TP. With fewer groups than ranks, a rank gathers all and picks its share of a group.
class HeadLayout {
 public:
  explicit HeadLayout(Rank& rank);

  int64_t size() const { return size_; }
  int64_t queries() const { return queries_; }  // of a group, on this rank
  int64_t fused_features() const { return fused_features_; }

  // From [tokens, fused_features / tp] in the model's type to the wide type, and back.
  Heads unpack(const Tensor& fused) const;
  Tensor pack(const Heads& gradients) const;

  // Between [tokens, hidden / tp] in the model's type and the queries' shape in the wide type.
  Tensor to_tokens(const Tensor& by_head) const;
  Tensor to_heads(const Tensor& by_token) const;

 private:
  Rank& rank_;
  int64_t size_;
  int64_t fused_features_;
  int64_t groups_ = 1;
  int64_t queries_;
  Tensor own_features_;  // only if groups are shared between ranks
};

// Rotary positions, in the form that pairs feature i with i + size / 2. It turns queries
// and keys.
class Rope {
 public:
  Rope(const Rank& rank, int64_t size);

  Heads forward(const Heads& heads, const Microbatch& batch) const {
    return rotate(heads, batch, 1);
  }
  Heads backward(const Heads& gradients, const Microbatch& batch) const {
    return rotate(gradients, batch, -1);
  }

 private:
  Heads rotate(const Heads& heads, const Microbatch& batch, int direction) const;

  Tensor table_;  // [2, seq, size]: cosines, and sines that are negative in the first half
};

}  // namespace reference
