#include "parallel/grid.h"

#include <algorithm>
#include <functional>
#include <numeric>

namespace reference {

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
      is_member &=
          index_of(other, axis) == index(axis) || std::ranges::find(axes, axis) != axes.end();
    }
    if (is_member) ranks.push_back(other);
  }
  return ranks;
}

}  // namespace reference
