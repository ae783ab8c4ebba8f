#pragma once

#include "optim/buckets.h"

namespace reference {

// The flat gradient buffer, and every reduction of it. The loss is already divided by the global
// token count, so all of them are plain sums.
class Gradients {
 public:
  // Points each parameter's `grad` into the buffer.
  Gradients(Rank& rank, const BucketLayout& layout);

  void begin_step();

  // With overlap, starts a bucket's reduction once all its gradients are complete.
  void mark_complete(const Parameter& parameter);

  // Sums each bucket over its replicas, then partial gradients over TP, then the tied weight over
  // its two stages. Last, it takes the loss scale out again.
  void finish();

  // Laid out as the optimizer's flat state.
  const Tensor& owned() const { return owned_; }

  // This rank's share of the global squared norm, in which every element counts once; float64.
  Tensor squared_norm() const;

 private:
  // The owned elements of which each rank of a TP group has only a part of the gradient.
  struct Partial {
    Group* tp;
    Tensor indices;
  };

  void find_partial(const ParameterGroups& groups);
  void start_reduction(size_t index, const char* overlap);
  void sum_tied();

  Rank& rank_;
  const BucketLayout& layout_;
  Tensor buffer_;
  Tensor owned_;
  Tensor counted_;  // 1 for the owned elements that enter the norm here
  std::vector<Partial> partial_;
  std::vector<int> incomplete_;  // by bucket
  std::vector<Pending> reductions_;
};

}  // namespace reference
