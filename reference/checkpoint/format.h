#pragma once

#include <array>
#include <nlohmann/json.hpp>
#include <string>

namespace reference {

inline constexpr int kCheckpointVersion = 1;
inline constexpr const char* kCheckpointIndex = "checkpoint.json";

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
