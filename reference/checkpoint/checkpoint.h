// A checkpoint is a folder. Each rank writes its pieces of the global tensors to one safetensors
// file; checkpoint.json names those files and is written last, so a crash at any moment leaves the
// previous checkpoint whole. Nothing in it depends on the layout.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "parallel/rank.h"

namespace reference {

// A rank's part of one global tensor.
struct StatePart {
  std::string name;
  Placement placement;
  Range elements;   // of the flattened local tensor
  Tensor data;      // flat
  bool is_replica;  // another rank saves the same values
};

struct Progress {
  int64_t step = 0;
  int64_t optimizer_updates = 0;
};

// Every rank calls it.
void save_checkpoint(Rank& rank, const std::filesystem::path& folder, const Progress& progress,
                     const std::vector<StatePart>& parts);

// Fills each part's `data`. Throws unless the checkpoint has all of it, in that shape and type.
// Its other tensors are passed over: they may be another stage's.
Progress load_checkpoint(const std::filesystem::path& folder, const std::vector<StatePart>& parts);

}  // namespace reference
