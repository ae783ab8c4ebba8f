#pragma once

#include <optional>

#include "optim/optimizer.h"

namespace reference {

// This rank's share of the master weights, and the optimizer that moves them.
//
// With optimizer offload, its state and a copy of the masters stay on the host and are updated
// there: gradients go out and masters come back on a side stream.
class Masters {
 public:
  // Draws the initial weights.
  Masters(Rank& rank, const BucketLayout& layout);

  // Clips `gradients` in place, by their global `norm`, and updates.
  void step(const Tensor& gradients, double norm);

  // To be called after the values and the optimizer's state were overwritten.
  void restored(int64_t updates);

  const Tensor& values() const { return values_; }  // on the device, as the layout's flat state
  const Optimizer& optimizer() const { return *optimizer_; }
  int64_t updates() const { return updates_; }

 private:
  struct HostCopy {
    CopyStream stream;
    Tensor values;
    Tensor gradients;
  };

  void clip(const Tensor& gradients, double norm);

  Rank& rank_;
  const BucketLayout& layout_;
  Tensor values_;
  std::optional<HostCopy> host_;
  std::unique_ptr<Optimizer> optimizer_;
  int64_t updates_ = 0;
};

}  // namespace reference
