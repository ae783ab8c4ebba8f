#pragma once

#include <optional>

#include "device/copy_stream.h"
#include "optim/buckets.h"
#include "optim/kernels.h"

namespace reference {

// AdamW with clipping, on this rank's flat state. Matrices decay; vectors do not.
//
// With optimizer offload, the moments and a copy of the masters stay on the host and are updated
// there: gradients go out and masters come back on a side stream. The bits are the same.
class AdamW {
 public:
  struct State {
    Tensor master;  // always on the device
    Tensor exp_avg;
    Tensor exp_avg_sq;
    int64_t updates = 0;
  };

  // Draws the initial masters.
  AdamW(Rank& rank, const BucketLayout& layout);

  void step(const Tensor& gradients, double norm);

  const State& state() const { return state_; }

  // To be called after the state's tensors were overwritten.
  void restored(int64_t updates);

 private:
  void update(const AdamStep& step, const Tensor& gradients, const Tensor& master) const;

  Rank& rank_;
  State state_;
  Tensor retained_;  // 1 - lr * decay, for each element
  std::optional<CopyStream> stream_;
  Tensor host_master_;
  Tensor host_gradients_;
};

}  // namespace reference
