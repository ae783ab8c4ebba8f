// The rows of a matrix that its constraints allow.
#pragma once

#include <cstdint>
#include <functional>
#include <unordered_map>
#include <vector>

namespace fp8check {

// For each axis the index of its value, or kOpen.
using Row = std::vector<int>;
constexpr int kOpen = -1;

struct Constraint {
  std::vector<int> axes;
  std::function<bool(const Row&)> allows;  // reads only `axes`, which are all set
};

class RowSpace {
 public:
  RowSpace(std::vector<int> sizes, std::vector<Constraint> constraints);

  const std::vector<int>& sizes() const { return sizes_; }

  // Fills the open axes so that every constraint holds. False, and `row` unchanged, if none does.
  bool complete(Row& row);
  // Whether the constraints on `axis` hold, of those whose axes are all set.
  bool allows_at(const Row& row, int axis);

 private:
  bool allows(size_t constraint, const Row& row);
  bool search(Row& row);

  std::vector<int> sizes_;
  std::vector<Constraint> constraints_;
  std::vector<std::vector<size_t>> constraints_on_;          // by axis
  std::vector<std::unordered_map<uint64_t, bool>> answers_;  // by constraint
  std::vector<int64_t> dead_ends_;  // by axis; steers the search, never its answer
};

}  // namespace fp8check
