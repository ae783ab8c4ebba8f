#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "base/error.h"

namespace reference {

// `what` names the two sides, as in "heads / tp".
inline int64_t divide_exactly(int64_t total, int64_t parts, const char* what) {
  if (parts <= 0 || total % parts != 0) {
    fail(what, " must be a whole number, but it is ", total, " / ", parts, "; change one of them");
  }
  return total / parts;
}

inline int64_t divide_up(int64_t total, int64_t parts) {
  return total / parts + (total % parts > 0 ? 1 : 0);
}

inline int64_t round_up(int64_t value, int64_t multiple) {
  return divide_up(value, multiple) * multiple;
}

struct Range {
  int64_t begin = 0;
  int64_t size = 0;

  int64_t end() const { return begin + size; }
  bool contains(int64_t index) const { return index >= begin && index < end(); }
};

// Its size is 0 where they do not meet.
Range intersect(Range a, Range b);

// The indices along one axis of a global tensor that a rank holds, in the order it stores them.
struct Extent {
  static Extent whole(int64_t size) { return {size, {{0, size}}}; }

  // Part `index` of `parts` of each of `sections` equal sections, such as SwiGLU's gate and up.
  static Extent split(int64_t size, int64_t index, int64_t parts, int64_t sections = 1);

  int64_t local() const;
  bool is_split() const { return local() < global; }
  std::vector<int64_t> indices() const;

  // The same elements, as if no other rank had any.
  Extent alone() const { return whole(local()); }

  // Part `index` of `parts` equal runs of these indices.
  Extent part(int64_t index, int64_t parts) const;

  // The flattened matrix that has these rows and those columns.
  Extent by(const Extent& cols) const;

  // Joins it to the last range if it goes on from there.
  void append(Range range);

  int64_t global = 0;
  std::vector<Range> ranges;
};

// A rectangle of a global matrix, and the run of its elements, in row-major order, that a rank has.
struct Piece {
  Range rows;
  Range cols;
  Range run;
  int64_t source = 0;  // where the run starts among the elements that the rank has

  bool is_whole() const { return run.size == rows.size * cols.size; }

  // Where an element of the global matrix is among those that the rank has, if it is in the run.
  std::optional<int64_t> find(int64_t row, int64_t col) const;
};

// Where a rank's matrix lies in the global one.
struct Placement {
  static Placement whole(int64_t rows, int64_t cols) {
    return {Extent::whole(rows), Extent::whole(cols)};
  }
  static Placement vector(Extent extent) { return {std::move(extent), Extent::whole(1), true}; }

  int64_t size() const { return rows.local() * cols.local(); }
  bool is_split() const { return rows.is_split() || cols.is_split(); }

  // {row, col}, or {row} for a vector.
  std::vector<int64_t> coordinates(int64_t row, int64_t col) const;

  // The pieces that make up `elements` of the flattened local matrix, which must have one range of
  // columns.
  std::vector<Piece> pieces(Range elements) const;

  Extent rows;
  Extent cols;
  bool is_vector = false;
};

}  // namespace reference
