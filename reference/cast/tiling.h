#pragma once

#include <map>

#include "base/numerics.h"
#include "base/placement.h"
#include "cast/kernels.h"

namespace reference {

// The elements that share a scale. 0 stands for the whole axis.
struct Tile {
  int64_t rows = 0;
  int64_t cols = 0;

  Tile transposed() const { return {cols, rows}; }
  bool operator==(const Tile&) const = default;
};

// Kernels index raw memory by the map, so the shapes must be the map's. The matrix comes back
// contiguous.
Tensor checked_matrix(const Tensor& matrix, const TileMap& map);
const float* checked_grid(const Tensor& grid, const TileMap& map);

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

  // The map's, on the device. Undefined along an axis that is one tile.
  const Tensor& row_tiles() const { return row_tiles_; }
  const Tensor& col_tiles() const { return col_tiles_; }

  // Whether ranks have tiles in common. Holders of equal shares give the same answer.
  bool straddles_ranks() const;

  // The grid's entry for each local element, in a shape that broadcasts to the local matrix.
  Tensor spread(const Tensor& grid) const;

  // The grid of the largest of `values`, which are local and not negative.
  Tensor tile_max(const Tensor& values) const;

 private:
  Tile tile_;
  Placement placement_;
  TileMap map_;
  Tensor row_tiles_;
  Tensor col_tiles_;
};

// The tilings of a tensor whose columns are fixed, while its rows may differ from call to call.
class Tilings {
 public:
  Tilings(Tile tile, Extent cols, const Numerics& numerics)
      : tile_(tile), cols_(std::move(cols)), numerics_(numerics) {}

  // It lives as long as this object.
  const Tiling& over(const Extent& rows) const;

 private:
  Tile tile_;
  Extent cols_;
  Numerics numerics_;
  mutable std::map<std::vector<int64_t>, Tiling> made_;  // by the rows' total and ranges
};

}  // namespace reference
