#include "parallel/rank.h"

namespace reference {
namespace {

std::vector<int> embedding_ranks(const Config& config, const RankGrid& grid, int rank) {
  const std::vector<int> stages = grid.ranks_along({Axis::kPipeline});
  const bool is_end = rank == stages.front() || rank == stages.back();
  if (!config.tied || config.pp == 1 || !is_end) return {rank};
  return {stages.front(), stages.back()};
}

}  // namespace

Rank::Rank(const Config& case_config, Transport& transport, at::Device device, const Cuda* gpu)
    : config(case_config),
      numerics(device, config.exact()),
      cuda(gpu),
      grid({config.tp, 1, 1, config.dp, config.pp}, transport.rank()),
      world("world",
            grid.ranks_along(
                {Axis::kTensor, Axis::kContext, Axis::kExpert, Axis::kData, Axis::kPipeline}),
            transport, features),
      tp("tp", grid.ranks_along({Axis::kTensor}), transport, features),
      dp("dp", grid.ranks_along({Axis::kContext, Axis::kExpert, Axis::kData}), transport, features),
      stage("stage", grid.ranks_along({Axis::kTensor, Axis::kContext, Axis::kExpert, Axis::kData}),
            transport, features),
      pp("pp", grid.ranks_along({Axis::kPipeline}), transport, features),
      pp_return(
          "pp_return",
          config.overlap.has("p2p") ? grid.ranks_along({Axis::kPipeline}) : grid.ranks_along({}),
          transport, features),
      embedding("tied_embedding", embedding_ranks(config, grid, transport.rank()), transport,
                features) {}

}  // namespace reference
