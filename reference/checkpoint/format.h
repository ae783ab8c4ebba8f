#pragma once

#include <array>
#include <cstdint>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

namespace reference {

inline constexpr int kCheckpointVersion = 1;
inline constexpr const char* kCheckpointIndex = "checkpoint.json";

// The content of that file.
struct CheckpointIndex {
  int64_t version = kCheckpointVersion;
  int64_t step = 0;
  int64_t optimizer_updates = 0;
  std::vector<std::string> files;  // in the same folder
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(CheckpointIndex, version, step, optimizer_updates, files)

// An entry of the JSON list in a rank file's metadata "pieces". Ranges are [begin, size].
struct StoredPiece {
  std::string key;
  std::string name;
  std::array<int64_t, 2> shape;
  std::array<int64_t, 2> rows;
  std::array<int64_t, 2> cols;
  std::array<int64_t, 2> run;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(StoredPiece, key, name, shape, rows, cols, run)

}  // namespace reference
