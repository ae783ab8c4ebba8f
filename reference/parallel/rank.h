#pragma once

#include <deque>
#include <numeric>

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
    return {config.tp, config.cp, config.dp,
            config.pp, config.ep, config.expert_tp > 0 ? config.expert_tp : config.tp};
  }

  RankGrid dense_grid(int rank) const { return {{tp, cp, 1, dp, pp}, rank}; }
  RankGrid expert_grid(int rank) const;

  // The fewest consecutive ranks that have whole microbatches and whole sets of experts.
  int64_t routing_ranks() const { return std::lcm(tp * cp, expert_tp * ep); }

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
  Group& all;       // both of those
  Group& tokens;    // the replicas that apply it to other tokens of the same microbatch
};

// The tokens of a sample that a context-parallel rank holds. Of 2 * cp chunks it has an early and a
// late one, so that causal attention gives all ranks equal work.
Extent context_share(int64_t seq, int64_t rank, int64_t cp);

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

  // The tokens of a microbatch that a context-parallel rank holds.
  Extent tokens_of(int64_t cp_rank) const {
    return Extent::whole(config.micro_batch).by(context_share(config.seq, cp_rank, config.cp));
  }

  // Those that this rank holds between the linear layers.
  Extent own_tokens() const {
    return config.sp ? tokens_of(cp.rank()).part(tp.rank(), tp.size()) : tokens_of(cp.rank());
  }

  // Those that a rank of the stage, or of the routing group, sends to experts.
  Extent routed_by(int member) const {
    return tokens_of(member / tp.size() % cp.size()).part(member % tp.size(), tp.size());
  }

  // Each rank of the dispatch group has shards of consecutive experts.
  int64_t first_expert_of(int member) const {
    return member / experts.tp.size() * config.own_experts();
  }

  const Config& config;
  const Device& device;
  const Numerics numerics;
  Features features;

  Group& world;
  Group& tp;
  Group& cp;
  Group& stage;                   // hold the same layers
  const ParameterGroups dense;    // its replicas are dp x cp
  const ParameterGroups experts;  // of the expert grid
  Group& dispatch;                // expert_tp x ep: send each other tokens
  Group& routing;                 // see Layout::routing_ranks
  Group& dp;                      // read different samples
  Group& pp;
  Group& pp_return;  // the same ranks, for gradients, if sends overlap
  Group& embedding;  // the first and last stages, if they share a weight

 private:
  Group& connect(const char* name, const std::vector<int>& ranks, Transport& transport);
  ParameterGroups connect_experts(const Layout& layout, Transport& transport);
  Group& connect_dispatch(const Layout& layout, Transport& transport);
  Group& connect_routing(const Layout& layout, Transport& transport);
};

}  // namespace reference
