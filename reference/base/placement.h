#pragma once

#include <cstdint>
#include <vector>

namespace reference {

struct Range {
  int64_t begin = 0;
  int64_t size = 0;

  int64_t end() const { return begin + size; }
};

// Its size is 0 where they do not meet.
Range intersect(Range a, Range b);

// The indices along one axis of a global tensor that a rank holds, in the order it stores them.
struct Extent {
  static Extent whole(int64_t size) { return {size, {{0, size}}}; }

  // Part `index` of `parts` of each of `sections` equal sections, such as SwiGLU's gate and up.
  static Extent split(int64_t size, int64_t index, int64_t parts, int64_t sections = 1);

  int64_t local() const { return ranges.front().size * static_cast<int64_t>(ranges.size()); }
  bool is_split() const { return local() < global; }
  std::vector<int64_t> indices() const;

  int64_t global = 0;
  std::vector<Range> ranges;  // of equal size
};

// A rectangle of a global matrix, and the run of its elements, in row-major order, that a rank has.
struct Piece {
  Range rows;
  Range cols;
  Range run;
  int64_t source = 0;  // where the run starts among the elements that the rank has

  bool is_whole() const { return run.size == rows.size * cols.size; }
};

// Where a rank's matrix lies in the global one.
struct Placement {
  static Placement whole(int64_t rows, int64_t cols) {
    return {Extent::whole(rows), Extent::whole(cols)};
  }
  static Placement vector(Extent extent) { return {std::move(extent), Extent::whole(1), true}; }

  int64_t size() const { return rows.local() * cols.local(); }
  bool is_split() const { return rows.is_split() || cols.is_split(); }

  // The same matrix, as if no other rank had any of it.
  Placement alone() const { return whole(rows.local(), cols.local()); }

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
