#pragma once

#include "parallel/rank.h"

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

// Rotary positions, in the form that pairs feature i with i + size / 2. Tensors end in [seq, size].
class Rope {
 public:
  Rope(const Numerics& numerics, int64_t seq, int64_t size);

  Tensor forward(const Tensor& x) const;
  Tensor backward(const Tensor& dy) const;

 private:
  Tensor rotate(const Tensor& x, int direction) const;

  Tensor cos_;
  Tensor signed_sin_;  // negative in the first half
};

}  // namespace reference
