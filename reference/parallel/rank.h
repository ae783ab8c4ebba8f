#pragma once

#include "base/config.h"
#include "base/features.h"
#include "base/numerics.h"
#include "base/placement.h"
#include "comm/group.h"
#include "device/cuda.h"
#include "parallel/grid.h"

namespace reference {

// What every part of one rank's trainer shares.
struct Rank {
  // `gpu` is null on the CPU.
  Rank(const Config& case_config, Transport& transport, at::Device device, const Cuda* gpu);

  // The feature to count for an overlapped call, or null if that kind of overlap is off.
  const char* overlap(std::string_view kind, const char* feature) const {
    return config.overlap.has(kind) ? feature : nullptr;
  }

  // This rank's share of a dimension that tensor parallelism splits.
  Extent tp_share(int64_t size, int64_t sections = 1) const {
    return Extent::split(size, tp.rank(), tp.size(), sections);
  }

  // The tokens of a microbatch that this rank holds between the linear layers.
  Extent own_tokens() const {
    return config.sequence_parallel() ? tp_share(config.tokens()) : Extent::whole(config.tokens());
  }

  const Config& config;
  const Numerics numerics;
  const Cuda* const cuda;
  Features features;
  const RankGrid grid;

  Group world;
  Group tp;
  Group dp;     // holds the same weights
  Group stage;  // holds the same layers: tp x dp
  Group pp;
  Group pp_return;  // the same ranks, for gradients, if sends overlap
  Group embedding;  // the first and last stages, if they share a weight
};

}  // namespace reference
