#include "parallel/rank.h"

#include <algorithm>
#include <functional>
#include <numeric>

namespace reference {
namespace {

std::vector<int> dense_ranks(const Layout& layout, const Transport& transport,
                             std::initializer_list<Axis> axes) {
  return layout.dense_grid(transport.rank()).ranks_along(axes);
}

std::vector<int> embedding_ranks(const Config& config, const std::vector<int>& stages, int rank) {
  const bool is_end = rank == stages.front() || rank == stages.back();
  if (!config.tied || stages.size() == 1 || !is_end) return {rank};
  return {stages.front(), stages.back()};
}

// Those of `ranks` that share this rank's routing group.
std::vector<int> routing_together(std::vector<int> ranks, const Layout& layout, int rank) {
  const int64_t size = layout.routing_ranks();
  std::erase_if(ranks, [&](int other) { return other / size != rank / size; });
  return ranks;
}

}  // namespace

Extent context_share(int64_t seq, int64_t rank, int64_t cp) {
  if (cp == 1) return Extent::whole(seq);
  const int64_t chunk = divide_exactly(seq, 2 * cp, "seq / (2 * cp)");
  return {seq, {{rank * chunk, chunk}, {seq - (rank + 1) * chunk, chunk}}};
}

int64_t RankGrid::index_of(int rank, Axis axis) const {
  const auto* size = sizes_.begin() + static_cast<int>(axis);
  return rank / std::accumulate(sizes_.begin(), size, int64_t{1}, std::multiplies()) % *size;
}

std::vector<int> RankGrid::ranks_along(std::initializer_list<Axis> axes) const {
  const int64_t world =
      std::accumulate(sizes_.begin(), sizes_.end(), int64_t{1}, std::multiplies());
  std::vector<int> ranks;
  for (int other = 0; other < world; ++other) {
    bool is_member = true;
    for (size_t number = 0; number < sizes_.size(); ++number) {
      const auto axis = static_cast<Axis>(number);
      is_member &= index_of(other, axis) == index_of(rank_, axis) ||
                   std::ranges::find(axes, axis) != axes.end();
    }
    if (is_member) ranks.push_back(other);
  }
  return ranks;
}

RankGrid Layout::expert_grid(int rank) const {
  const int64_t expert_dp =
      divide_exactly(tp * cp * dp, expert_tp * ep, "tp * cp * dp / (expert_tp * ep)");
  return {{expert_tp, 1, ep, expert_dp, pp}, rank};
}

Rank::Rank(const Config& case_config, Transport& transport, const Device& own_device,
           const Layout& layout)
    : config(case_config),
      device(own_device),
      numerics(device.where(), config.exact()),
      world(connect("world",
                    dense_ranks(layout, transport,
                                {Axis::kTensor, Axis::kContext, Axis::kData, Axis::kPipeline}),
                    transport)),
      tp(connect("tp", dense_ranks(layout, transport, {Axis::kTensor}), transport)),
      cp(connect("cp", dense_ranks(layout, transport, {Axis::kContext}), transport)),
      stage(connect("stage",
                    dense_ranks(layout, transport, {Axis::kTensor, Axis::kContext, Axis::kData}),
                    transport)),
      dense{tp,
            connect("dp", dense_ranks(layout, transport, {Axis::kContext, Axis::kData}), transport),
            stage, cp},
      experts(connect_experts(layout, transport)),
      dispatch(connect_dispatch(layout, transport)),
      routing(connect_routing(layout, transport)),
      dp(layout.cp == 1
             ? dense.replicas
             : connect("samples", dense_ranks(layout, transport, {Axis::kData}), transport)),
      pp(connect("pp", dense_ranks(layout, transport, {Axis::kPipeline}), transport)),
      pp_return(connect("pp_return",
                        overlap(Overlap::kP2p) ? dense_ranks(layout, transport, {Axis::kPipeline})
                                               : std::vector{transport.rank()},
                        transport)),
      embedding(connect("tied_embedding",
                        embedding_ranks(config, dense_ranks(layout, transport, {Axis::kPipeline}),
                                        transport.rank()),
                        transport)) {}

Group& Rank::connect(const char* name, const std::vector<int>& ranks, Transport& transport) {
  return groups_.emplace_back(name, ranks, transport, features);
}

// A communicator takes NCCL long to set up, so grids that coincide share theirs.
ParameterGroups Rank::connect_experts(const Layout& layout, Transport& transport) {
  if (layout.ep == 1 && layout.expert_tp == layout.tp) return dense;
  const RankGrid grid = layout.expert_grid(transport.rank());
  const std::vector<int> replicas = grid.ranks_along({Axis::kData});
  return {
      connect("expert_tp", grid.ranks_along({Axis::kTensor}), transport),
      connect("expert_dp", replicas, transport),
      connect("expert_holders", grid.ranks_along({Axis::kTensor, Axis::kData}), transport),
      connect("expert_tokens", routing_together(replicas, layout, transport.rank()), transport)};
}

Group& Rank::connect_dispatch(const Layout& layout, Transport& transport) {
  if (layout.ep == 1) return experts.tp;
  const RankGrid grid = layout.expert_grid(transport.rank());
  return connect("ep", grid.ranks_along({Axis::kTensor, Axis::kExpert}), transport);
}

Group& Rank::connect_routing(const Layout& layout, Transport& transport) {
  if (config.experts == 0 || layout.routing_ranks() == dispatch.size()) return dispatch;
  if (layout.routing_ranks() == stage.size()) return stage;
  const std::vector<int> ranks =
      dense_ranks(layout, transport, {Axis::kTensor, Axis::kContext, Axis::kData});
  return connect("routing", routing_together(ranks, layout, transport.rank()), transport);
}

const char* Rank::overlap(Overlap kind) const {
  if (!config.overlap.has(kind)) return nullptr;
  switch (kind) {
    case Overlap::kGrad:
      return "overlap.grad";
    case Overlap::kParam:
      return "overlap.param";
    case Overlap::kTp:
      return "overlap.tp";
    case Overlap::kP2p:
      return "overlap.p2p";
    case Overlap::kEp:
      return "overlap.ep";
    case Overlap::kCp:
      return "overlap.cp";
  }
  return nullptr;
}

}  // namespace reference
