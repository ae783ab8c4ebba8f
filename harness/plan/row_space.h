// The rows of a matrix that its constraints allow.
#pragma once

#include <cstdint>
#include <functional>
#include <stdexcept>
#include <unordered_map>
#include <vector>

namespace fp8check {

// For each axis the index of its value, or kOpen.
using Row = std::vector<int>;
constexpr int kOpen = -1;

struct Constraint {
  std::vector<int> axes;
  std::function<bool(const Row&)> allows;  // reads only `axes`, which are all set
  // For a row with some of `axes` open: true only if no way to fill them is allowed. Optional.
  std::function<bool(const Row&)> rules_out;
};

// The constraints leave too many rows to search through.
class SearchTooLong : public std::runtime_error {
 public:
  explicit SearchTooLong(size_t last)
      : std::runtime_error("the search for a row is too long"), constraint(last) {}

  size_t constraint;  // the last that refused a row
};

class RowSpace {
 public:
  RowSpace(std::vector<int> sizes, std::vector<Constraint> constraints);

  const std::vector<int>& sizes() const { return sizes_; }

  // Fills the open axes so that every constraint holds. False, and `row` unchanged, if none does.
  // Throws SearchTooLong.
  bool complete(Row& row);
  // Whether the constraints on `axis` can still hold, as far as they can tell.
  bool allows_at(const Row& row, int axis);

 private:
  bool allows(size_t constraint, const Row& row);
  bool search(Row& row);

  std::vector<int> sizes_;
  std::vector<Constraint> constraints_;
  std::vector<std::vector<size_t>> constraints_on_;          // by axis
  std::vector<std::unordered_map<uint64_t, bool>> answers_;  // by constraint
  std::vector<int64_t> dead_ends_;  // by axis; steers the search, never its answer
  int64_t effort_ = 0;              // of the search in progress
  size_t last_refusal_ = 0;
};

}  // namespace fp8check
