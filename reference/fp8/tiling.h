#pragma once

#include "base/numerics.h"
#include "base/placement.h"
#include "fp8/kernels.h"

namespace reference {

// The elements that share a scale. 0 stands for the whole axis.
struct Tile {
  int64_t rows = 0;
  int64_t cols = 0;

  Tile transposed() const { return {cols, rows}; }
  bool operator==(const Tile&) const = default;
};

// Lays tiles over a global matrix, of which this rank holds a part. Scales are always kept for the
// whole global grid, which is small: a tile that straddles ranks then needs nothing but a maximum
// over its holders, to which the others bring zero.
class Tiling {
 public:
  Tiling(Tile tile, const Placement& placement, const Numerics& numerics);

  Tile tile() const { return tile_; }
  bool is_per_tensor() const { return tile_ == Tile{}; }
  const Placement& placement() const { return placement_; }
  const TileMap& map() const { return map_; }

  // Whether ranks have tiles in common. All holders of the matrix give the same answer.
  bool straddles_ranks() const;

  // The grid's entry for each local element, in a shape that broadcasts to the local matrix.
  Tensor spread(const Tensor& grid) const;

  // The grid of the largest of `values`, which are local and not negative.
  Tensor tile_max(const Tensor& values) const;

 private:
  Tile tile_;
  Placement placement_;
  TileMap map_;
  Tensor row_tiles_;  // the map's, on the device
  Tensor col_tiles_;
};

}  // namespace reference
