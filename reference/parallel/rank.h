#pragma once

#include <deque>

#include "base/placement.h"
#include "comm/group.h"
#include "config/config.h"
#include "device/device.h"

namespace reference {

// Megatron's order, fastest first.
enum class Axis { kTensor, kContext, kExpert, kData, kPipeline };

// All ranks as a grid, seen from one of them.
class RankGrid {
 public:
  using Sizes = std::array<int64_t, 5>;  // by Axis

  RankGrid(const Sizes& sizes, int rank) : sizes_(sizes), rank_(rank) {}

  // The ranks that differ from this one only along `axes`, in increasing order.
  std::vector<int> ranks_along(std::initializer_list<Axis> axes) const;

 private:
  int64_t index_of(int rank, Axis axis) const;

  Sizes sizes_;
  int rank_;
};

// The parallel sizes. As in Megatron, two grids lie over the same ranks: tp x cp x dp x pp for
// dense layers, and expert_tp x ep x (what is left) x pp for experts. So `ep` adds no ranks.
struct Layout {
  static Layout of(const Config& config) {
    return {config.tp, 1, config.dp, config.pp, 1, config.tp};
  }

  RankGrid dense_grid(int rank) const { return {{tp, cp, 1, dp, pp}, rank}; }
  RankGrid expert_grid(int rank) const;

  int64_t tp;
  int64_t cp;
  int64_t dp;
  int64_t pp;
  int64_t ep;
  int64_t expert_tp;
};

// The ranks that hold a parameter.
struct ParameterGroups {
  Group& tp;        // have its other shards, or copies if it is not split
  Group& replicas;  // have the same shard: its gradient is summed over them
};

// What every part of one rank's trainer shares.
class Rank {
  std::deque<Group> groups_;  // first, since the public members refer to it

 public:
  Rank(const Config& case_config, Transport& transport, const Device& own_device,
       const Layout& layout);
  Rank(const Config& case_config, Transport& transport, const Device& own_device)
      : Rank(case_config, transport, own_device, Layout::of(case_config)) {}
  Rank(const Rank&) = delete;
  Rank& operator=(const Rank&) = delete;

  // The feature to count for an overlapped call, or null if that kind of overlap is off.
  const char* overlap(Overlap kind) const;

  // The tokens of a microbatch that this rank holds between the linear layers.
  Extent own_tokens() const {
    return config.sp ? tp.share(config.tokens()) : Extent::whole(config.tokens());
  }

  const Config& config;
  const Device& device;
  const Numerics numerics;
  Features features;

  Group& world;
  Group& tp;
  const ParameterGroups dense;    // its replicas are dp x cp
  const ParameterGroups experts;  // of the expert grid
  Group& dp;                      // read different samples
  Group& stage;                   // hold the same layers
  Group& pp;
  Group& pp_return;  // the same ranks, for gradients, if sends overlap
  Group& embedding;  // the first and last stages, if they share a weight

 private:
  Group& connect(const char* name, const std::vector<int>& ranks, Transport& transport);
  ParameterGroups connect_experts(const Layout& layout, Transport& transport);
};

}  // namespace reference
