// Splitting a selection over several machines.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "harness/plan/case.h"

namespace fp8check {

// Seconds by id, from an earlier run.
using Durations = std::map<std::string, double>;

inline constexpr int kMostShards = 10'000;

struct ShardChoice {
  int index = 1;  // from 1
  int count = 1;

  static ShardChoice parse(const std::string& text);
};

// The expected seconds of each case. One with no past takes the mean for its number of ranks.
std::vector<double> expected_seconds(const std::vector<Case>& cases, const Durations& past);

// This shard's cases, in their order. The shards partition `cases` and take about equal time.
std::vector<Case> take_shard(std::vector<Case> cases, ShardChoice shard, const Durations& past);

// Equal in shards that split the same cases in the same way.
std::string selection_digest(const std::vector<Case>& cases, const Durations& past);

}  // namespace fp8check
