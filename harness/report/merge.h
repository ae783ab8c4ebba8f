// Joining the results of shards, and of environments that differ in their labels.
#pragma once

#include <vector>

#include "harness/report/results.h"

namespace fp8check {

struct Part {
  Path folder;
  Results results;
};

// Reads the results in or below each path.
std::vector<Part> read_parts(const std::vector<Path>& paths);

// One run's worth of results, with the shards that are absent in `missing`. The logs and golden
// candidates are copied to `folder`; without one, paths stay relative to their parts.
// InputError if a case is there twice under the same labels.
Results merge_results(std::vector<Part> parts, const std::optional<Path>& folder);

}  // namespace fp8check
