#pragma once

#include <span>

#include "model/mlp.h"
#include "model/moe/routes.h"

namespace reference {

// This rank's shards of its experts. As in Megatron, a token's probability multiplies fc2's input
// and bias, and the shards' partial results are summed on their way back to the token.
class Experts {
 public:
  // For the rows of a wave's segments.
  struct Inputs {
    Tensor x;
    Tensor probabilities;  // [rows, experts]
  };

  Experts(ModelState& state, Section& section);

  Tensor forward(const Inputs& inputs, const Wave& wave, const Pass& pass);
  Inputs backward(const Tensor& dy, const Wave& wave, const Pass& pass);

 private:
  struct Expert {
    Expert(ModelState& state, const Module& first, const Module& second);

    Linear fc1;
    Linear fc2;
    Parameter* bias = nullptr;  // fc2's; the first shard adds it
  };

  // Consecutive segments that go through each layer together: all with grouped_gemm, else one.
  struct Bundle {
    std::span<const Segment> segments;
    Range rows;
  };

  std::vector<Bundle> bundles_of(const Wave& wave) const;
  Tensor forward_bundle(const Inputs& inputs, std::span<const Segment> segments, const Pass& pass);
  Inputs backward_bundle(const Tensor& dy, std::span<const Segment> segments, const Pass& pass);

  ModelState& state_;
  Rank& rank_;
  int64_t first_;  // of the rank's own, among all experts
  std::deque<Expert> experts_;
};

}  // namespace reference
