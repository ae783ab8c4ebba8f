#pragma once

#include "model/dropout.h"
#include "model/heads.h"

namespace reference {

// The part of each sample's attention that some heads' queries give to some keys. All tensors are
// shaped as Heads are, and have the wide type.
class Window {
 public:
  // `name` is the dropout's.
  Window(Rank& rank, const std::string& name, const Extent& heads, const Extent& queries,
         const Extent& keys);

  int64_t queries() const { return std::ssize(queries_); }
  int64_t keys() const { return std::ssize(keys_); }

  // Scaled, and minus infinity for a key that comes after the query or in an earlier document.
  Tensor scores(const Tensor& q, const Tensor& k, const Pass& pass) const;

  // The sum of the values by `weights`, after their dropout.
  Tensor mix(const Tensor& weights, const Tensor& v, const Pass& pass) const;

  // The gradient of those weights.
  Tensor mix_backward(const Tensor& d_context, const Tensor& v, const Pass& pass) const;

  // The gradients of `heads`. It overwrites `d_scores`.
  Heads backward(const Heads& heads, const Tensor& weights, const Tensor& d_scores,
                 const Tensor& d_context, const Pass& pass) const;

 private:
  // [queries, keys], on the host. `positions` is null where the sample is one document.
  Tensor mask(const int64_t* positions) const;

  Rank& rank_;
  std::vector<int64_t> queries_;
  std::vector<int64_t> keys_;
  double score_scale_;
  Tensor causal_mask_;  // flat
  Dropout dropout_;
};

}  // namespace reference
